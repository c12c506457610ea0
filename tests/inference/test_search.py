"""Annealing, split-and-merge and restarts, on synthetic data."""

import copy
import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import entr, softmax
from toys import toy

import pyroav as pav
from pyroav.inference import annealing, corpus


def new_toy(state=pav.Independent):
    return pav.Coupled(state(3), audio=pav.Speech(bins=4), video=pav.Lips(factors=2, size=(2, 3), max_shift=1))


def clusters(count=6, each=40):
    """Far apart on a line. The labels put two states on the first, and one on the last two: a trap for EM."""
    truth = torch.arange(count).repeat_interleave(each)
    points = 10.0 * truth[:, None] + torch.randn(len(truth), 3, generator=torch.Generator().manual_seed(0))
    trap = (truth + 1).clamp_max(count - 1)
    trap[: each // 2] = 0
    return {"x": points}, truth, trap


def spectra(frames=400, bins=128):
    """A peak that moves smoothly, as a formant does, so that no labelling is the right one."""
    generator = torch.Generator().manual_seed(0)
    place, level = torch.rand(2, frames, 1, generator=generator)
    variance = (0.05 + torch.exp(-((torch.linspace(0, 1, bins) - place) * 8).square())) * (2 * level).exp()
    return {"audio": variance.sqrt() * torch.randn(frames, bins, dtype=torch.complex64, generator=generator)}


@given(st.integers(0, 99), st.integers(2, 9), st.floats(0.05, 0.9), st.sampled_from([30.0, 1e4]))
def test_the_temperature_gives_the_entropy_asked_for(seed, values, share, scale):
    evidence = scale * torch.randn(50, values, generator=torch.Generator().manual_seed(seed))
    factor = annealing.inverse_temperature(torch.cat([evidence, torch.zeros(20, values)]), share * math.log(values))
    entropy = entr(softmax(factor * evidence.numpy(), 1)).sum(1).mean()
    assert entropy == pytest.approx(share * math.log(values), abs=0.02) or (factor == 1 and entropy > share * 0.69)


def test_tempering_a_chain_matches_brute_force():
    model = toy(state=pav.Markov, noise=0.01)
    posterior = model.infer(model.simulate(5, seed=0))
    warm = annealing.tempered(posterior, heat=1.0).beliefs["state"]
    factor = float(warm.evidence[0, 0] / posterior.beliefs["state"].evidence[0, 0])
    assert factor < 0.9
    paths = torch.tensor(list(itertools.product(range(3), repeat=5)))
    prior = model.state.initial[paths[:, 0]] * model.state.transitions[paths[:, :-1], paths[:, 1:]].prod(1)
    weights = (prior.log() + factor * posterior.beliefs["state"].evidence[torch.arange(5), paths].sum(1)).softmax(0)
    expected = torch.einsum("p,pts->ts", weights, torch.eye(3, dtype=weights.dtype)[paths])
    torch.testing.assert_close(warm.probs, expected.detach())


@pytest.mark.parametrize("seed", range(3))
def test_annealing_is_the_default_and_finds_a_better_optimum(seed):
    def fitted(**options):
        model = pav.Coupled(pav.Independent(12), audio=pav.Speech(bins=128))
        return pav.fit(model, spectra(), seed=seed, progress=False, **options)

    plain, annealed = fitted(anneal=0), fitted()
    assert not plain.search
    assert annealed.search[0].bound == pytest.approx(plain.history[0].bound)
    assert annealed.bound > plain.bound + 0.1
    steps = [*annealed.search, *annealed.history]
    assert [step.passes for step in steps] == list(range(len(steps)))
    assert all(later.bound > earlier.bound - 1e-3 for earlier, later in itertools.pairwise(annealed.history))


def test_annealing_keeps_clusters_that_are_plain_to_see():
    data, truth, _ = clusters()
    fit = pav.fit(pav.Coupled(pav.Independent(6), x=pav.Features(3)), data, progress=False)
    assert fit.search
    assert len(set(zip(truth.tolist(), fit.posterior.probs["state"].argmax(1).tolist(), strict=True))) == 6
    assert fit.census.state_use.tolist() == pytest.approx([40] * 6, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_annealing_never_ends_under_plain_em(seed):
    generator = torch.Generator().manual_seed(seed)
    centres = 20 * torch.randn(20, 4, generator=generator)
    data = {"x": centres.repeat(30, 1) + torch.randn(600, 4, generator=generator)}
    plain, annealed = (
        pav.fit(pav.Coupled(pav.Independent(20), x=pav.Features(4)), data, anneal=anneal, progress=False)
        for anneal in (0, None)
    )
    assert annealed.bound > plain.bound - 0.02


def test_a_fitted_model_or_a_quick_fit_is_not_annealed():
    model, data = pav.Coupled(pav.Independent(6), x=pav.Features(3)), clusters()[0]
    assert not pav.fit(model, data, passes=5, progress=False).search
    assert not pav.fit(model, data, progress=False).search


@pytest.mark.parametrize("state", [pav.Independent, pav.Markov])
def test_split_and_merge_escapes_a_trap(state):
    data, truth, trap = clusters()

    def fitted(labels, **options):
        return pav.fit(pav.Coupled(state(6), x=pav.Features(3)), data, initialise=labels, progress=False, **options)

    assert fitted(trap).bound < fitted(truth).bound - 0.5
    assert fitted(trap, split_merge=8).bound == pytest.approx(fitted(truth).bound, abs=0.02)
    assert fitted(truth, split_merge=3).bound == pytest.approx(fitted(truth).bound, abs=1e-4)


def test_a_dead_state_is_revived():
    data, truth, _ = clusters()
    model = pav.Coupled(pav.Independent(6), x=pav.Features(3))
    pav.fit(model, data, initialise=truth.clamp_max(4), passes=0, progress=False)
    model.state.probs = torch.tensor([0.2] * 5 + [0.0])
    assert pav.fit(copy.deepcopy(model), data, progress=False).dead_states == [5]
    assert pav.fit(model, data, anneal=1, progress=False).census.state_use.tolist() == pytest.approx([40] * 6, abs=0.01)


def test_one_chain_of_a_factorial_state_is_split_and_merged():
    data, truth, trap = clusters(4, 30)
    other = torch.arange(120) // 5 % 2
    data["y"] = 10.0 * other[:, None] + data["x"][:, :1] - 10.0 * truth[:, None]

    def fitted(labels, **options):
        state = pav.Factorial(a=pav.Markov(4), b=pav.Markov(2))
        model = pav.Coupled(state, x=pav.Features(3).on("a"), y=pav.Features(1).on("b"))
        return pav.fit(model, data, initialise=2 * labels + other, progress=False, **options).bound

    assert fitted(trap) < fitted(truth) - 0.5
    assert fitted(trap, split_merge=12) == pytest.approx(fitted(truth), abs=0.02)


def test_restarts_keep_the_best_start():
    def fitted(restarts):
        model = pav.Coupled(pav.Independent(12), audio=pav.Speech(bins=128))
        return pav.fit(model, spectra(), anneal=0, restarts=restarts, progress=False)

    best = fitted(5)
    assert best.history[0].bound == pytest.approx(max(step.bound for step in best.search))
    assert best.bound > fitted(0).bound


def test_a_long_corpus_is_searched_on_its_sample(monkeypatch):
    monkeypatch.setattr(corpus, "LARGEST_WHOLE", 100_000)
    data = toy(noise=0.05).simulate(600, seed=0)
    fit = pav.fit(new_toy(), data, anneal=6, passes=4, progress=False)
    assert len(fit.posterior.data) < fit.census.frames == 600
    start = pav.fit(new_toy(), data, passes=0, progress=False)
    assert fit.search[0].bound == pytest.approx(start.posterior.bound)
    assert fit.bound > start.bound + 1


@pytest.mark.parametrize(("method", "options"), [("stepwise", {}), ("svi", {}), ("hybrid", {"by_gradient": "audio"})])
def test_the_other_engines_anneal_within_their_passes(method, options):
    data = toy(state=pav.Markov, noise=0.01).simulate(60, seed=0)
    plain, warm = (
        pav.fit(new_toy(pav.Markov), data, method, passes=4, anneal=anneal, progress=False, **options)
        for anneal in (0, 3)
    )
    assert [step.passes for step in warm.history] == [3, 4]
    assert warm.search[0].bound == plain.history[0].bound
    assert abs(warm.bound - plain.bound) > 1e-3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"anneal": True}, "anneal is a count"),
        ({"split_merge": -1}, "split_merge is a count"),
        ({"method": "svi", "restarts": 1}, "need closed-form EM"),
        ({"method": "svi", "passes": 2, "anneal": 3}, "at most 2"),
        ({"method": "svi", "guide": "free", "anneal": 3}, "cannot be annealed"),
        ({"initialise": False, "restarts": 1}, "would discard"),
    ],
)
def test_a_search_that_cannot_be_made_is_refused(options, message):
    with pytest.raises(pav.InputError, match=message):
        pav.fit(new_toy(), toy().simulate(20, seed=0), progress=False, **options)
