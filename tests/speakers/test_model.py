"""The conversation model's mathematics."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

import pyroav as pav
from pyroav.parts.coupled import seeded
from pyroav.speakers import casting
from pyroav.speakers.floor import Floor
from pyroav.speakers.streams import conversation_model
from pyroav.speakers.tracks import shared_out


def simulated(cast, faces, steps, seed=0):
    """A conversation between distinct voices, and who truly owns each output."""
    model = conversation_model(cast, faces)
    with seeded(seed), torch.no_grad():
        model.voice.mean = torch.randn(len(cast), 16)
        inputs = {"heard": torch.randn(steps, 4, 7), "visible": torch.ones(steps, faces)}
        drawn = model.model(steps, inputs=inputs)
    return model.frames({name: drawn[name] for name in model.streams} | inputs), model.state.owners[drawn["state"]]


def test_the_program_and_the_closed_forms_agree():
    model, (data, _) = conversation_model([1, None], 2), simulated([1, None], 2, 30)
    assert (report := pav.check(model, data)), report


@given(st.integers(1, 5))
def test_no_voice_is_favoured_and_turns_outlast_swaps(voices):
    floor = Floor(voices)
    moves = floor.log_transitions().exp().double()
    long_run = torch.linalg.matrix_power(moves / moves.sum(1, keepdim=True), 1 << 16)[0] @ (floor.views > 0).double()
    torch.testing.assert_close(long_run, long_run.mean().expand(voices))
    assert (moves.diag()[:voices] > 0.95).all()


def test_the_evidence_has_the_embedding_integrated_out():
    data, _ = simulated([0], 1, 12)
    found = casting.fitted([None], torch.zeros(1, 16), data.only(["voice"]), 1)
    weight, observed = found.posterior.model.voice.weight, data.values["voice"].flatten(0, 1).double().numpy()
    precision, embeddings = observed[:, 0], observed[:, 1:]
    # A normal density to a power is a normal density with that much more precision, times a constant.
    constant = 8 * ((weight - 1) * np.log(precision / (2 * np.pi)) - np.log(weight)).sum() - weight * precision.sum()
    dense = multivariate_normal(cov=1 + np.diag(1 / (weight * precision))).logpdf(embeddings.T).sum()
    assert found.evidence == pytest.approx(dense + constant, abs=0.01)


@pytest.mark.parametrize("cast", [[1], [2, 0], [1, None]])
def test_the_cast_is_recovered_from_a_simulation(cast):
    data, owners = simulated(cast, 3, 500, seed=1)
    assert len(owners.unique()) == len(cast)
    with seeded(0):
        found = casting.cast_of(data)
    assert set(found.cast) == set(cast)
    named = torch.tensor([cast.index(face) for face in found.cast])[found.owners.argmax(-1)]
    assert (named == owners).double().mean() > 0.95


@given(st.integers(0, 99), st.sampled_from([0.0, 1.0]))
def test_masks_share_out_the_sound_and_all_of_it_when_there_is_no_noise(seed, noise):
    generator = torch.Generator().manual_seed(seed)
    bands, voices = torch.rand(80, 128, generator=generator), torch.rand(80, 128, 3, generator=generator) + 0.1
    masks, present = shared_out(bands, voices, torch.full_like(bands, noise), torch.ones(80, 3))
    assert present.mean() == pytest.approx(noise, abs=0.05)
    assert masks.min() >= 0
    assert masks.sum(-1).max() <= 1 + 1e-5
    assert (masks.sum(-1).min() > 0.99) == (not noise)
