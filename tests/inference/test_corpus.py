import copy
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import ragged, scrambled, toy

import pyroav as pav
from pyroav import paging
from pyroav.inference import corpus
from pyroav.inference.corpus import Corpus, spread
from pyroav.inference.guides import AmortisedGuide
from pyroav.parts.coupled import seeded


def noisy_chain():
    """Its second variable has a prior to learn, so a chunk's beliefs must be rebuilt under the old one."""
    return scrambled(pav.Coupled(pav.Markov(8), audio=pav.SpeechInNoise(pav.Markov(4), 4)))


@pytest.mark.parametrize("make", [lambda: toy(state=pav.Markov), lambda: toy("audio", pav.Markov), noisy_chain])
def test_em_in_chunks_is_em_on_the_same_runs_at_once(make, cramped, monkeypatch):
    model = make()
    data = ragged(model, lengths=(500, 30, 70))
    long = Corpus(model, data)
    assert len(long.groups) > 2
    chunked = pav.fit(copy.deepcopy(model), data, passes=9, tolerance=0, clean=False)
    monkeypatch.setattr(corpus, "LARGEST_WHOLE", 1 << 30)
    runs = data.select([run for group in long.groups for run in group])
    whole = pav.fit(model, runs, passes=9, tolerance=0, clean=False)

    bounds = [step.bound for step in chunked.history]
    assert bounds == pytest.approx([step.bound for step in whole.history], abs=1e-9)
    assert all(later > earlier - 1e-12 for earlier, later in pairwise(bounds))
    torch.testing.assert_close(chunked.model.state_dict(), model.state_dict())
    torch.testing.assert_close(chunked.census.state_use, whole.posterior.probs["state"].sum(0))
    assert "600 frames in 3 clips" in str(chunked)
    assert len(chunked.posterior.data) < 300


@pytest.mark.parametrize(
    ("method", "options"),
    [("stepwise", {}), ("svi", {}), ("svi", {"guide": "free"}), ("hybrid", {"by_gradient": "audio"})],
    ids=str,
)
def test_chunks_change_nothing_for_minibatches_of_independent_states(method, options, cramped, monkeypatch):
    data = ragged(toy(seed=1), lengths=(200, 100))
    chunked = pav.fit(toy(), data, method, passes=2, **options)
    monkeypatch.setattr(corpus, "LARGEST_WHOLE", 1 << 30)
    whole = pav.fit(toy(), data, method, passes=2, **options)
    assert len(chunked.posterior.data) < len(whole.posterior.data)
    torch.testing.assert_close(chunked.model.state_dict(), whole.model.state_dict())


def test_an_amortised_guide_reads_frames_outside_its_sample(cramped):
    model = toy(noise=0.1)
    data = ragged(model, lengths=(200, 100))
    long, closed = Corpus(model, data), model.infer(data)
    with seeded(0):
        guessed = AmortisedGuide(long).evidence(closed).argmax(1)
    outside = ~torch.isin(data.index, long.sample.index)
    assert outside.sum() > 200
    assert (guessed == closed.beliefs["state"].evidence.argmax(1))[outside].float().mean() > 0.9


def test_the_start_sees_a_stream_that_one_clip_of_many_has(cramped):
    model = toy()
    clips = [{"audio": model.simulate(20, seed)["audio"]} for seed in range(40)]
    clips[7] = model.simulate(10, seed=0)
    sample = Corpus(model, model.frames(clips)).sample
    assert len(sample) < 200
    assert sample.present["video"].sum() == 10
    assert sample.index.min() < 300 < 600 < sample.index.max()


def test_labels_for_every_frame_start_a_long_corpus(cramped):
    labels = torch.arange(900) // 300
    sound = torch.randn(900, 4, dtype=torch.cdouble, generator=torch.Generator().manual_seed(0))
    fit = pav.fit(toy("audio"), {"audio": sound * 10.0 ** labels[:, None]}, passes=0, initialise=labels)
    assert fit.model.audio.variance.mean(1).log10().round().tolist() == [0, 2, 4]


@given(st.lists(st.integers(1, 50), min_size=1, max_size=60), st.integers(0, 2000))
def test_spread_keeps_to_its_share_all_the_way_along(lengths, wanted):
    chosen = spread(dict(enumerate(lengths)), wanted)
    taken = np.cumsum([length * (number in chosen) for number, length in enumerate(lengths)])
    due = np.cumsum(lengths) * min(1, wanted / sum(lengths))
    assert (taken <= due + 1e-9).all()
    assert (taken > due - max(lengths) - 1e-9).all()


def test_paged_frames_are_those_joined_in_memory(monkeypatch):
    model = toy()
    clips = [model.simulate(length, length) for length in (1100, 5, 40)]
    clips[0]["video"][[0, 1050]], clips[1]["video"] = torch.nan, None
    plain = model.frames(clips)
    monkeypatch.setattr(paging, "LARGEST_IN_MEMORY", 4000)
    paged = model.frames(iter(clips))
    torch.testing.assert_close((paged.values, paged.present), (plain.values, plain.present), rtol=0, atol=0)
    assert (~paged.present["video"]).nonzero()[:, 0].tolist() == [0, 1050, *range(1100, 1105)]
    assert paged.values["video"].isfinite().all()


def test_a_shelf_returns_equal_arrays_and_holds_few_files(monkeypatch):
    monkeypatch.setattr(paging, "LARGEST_IN_MEMORY", 1000)
    shelf, chance, mapped = paging.Shelf(), np.random.default_rng(0), set(paging._mapped)
    arrays = [chance.normal(size=(size, 3)).astype(kind).T for size in range(1, 40) for kind in ("f8", "i1", "c8")]
    kept = [shelf.keep(array) for array in arrays]
    assert all(np.array_equal(*pair) for pair in zip(kept, arrays, strict=True))
    assert 0 < len(set(paging._mapped) - mapped) < 10
