"""The latent variables that decide whose voice is kept, and when."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal, norm

import pyroav as pav
from pyroav.enhancer import presence
from pyroav.enhancer.assignment import Assignment, VoiceEvidence
from pyroav.enhancer.embedder import DIMENSIONS, log_evidence
from pyroav.enhancer.filterbank import band_power, envelope, loudness
from pyroav.enhancer.identity import Identity, identify
from pyroav.enhancer.series import delayed, standard
from pyroav.enhancer.voice_tracks import assignment_model


@pytest.fixture(scope="module")
def voices():
    talkers = pav.SyntheticTalker(), pav.SyntheticTalker(pitch=200, tract_scale=1.15)
    said = [pav.Recording(talker.speak(12, seed).sound) for seed, talker in enumerate(talkers)]
    bands = torch.stack([band_power(one.spectrum) for one in said])
    return bands / bands.mean((1, 2), keepdim=True)


@pytest.mark.parametrize("build", [assignment_model, lambda: presence.two_state_model(-1, 1, 1.4, 0.1)])
def test_its_pyro_program_and_closed_forms_agree(build):
    report = pav.check(build())
    assert report, report


@given(st.integers(0, 1000), st.integers(1, 5))
def test_the_evidence_that_frames_share_a_voice_is_the_dense_gaussian_s(seed, frames):
    rng = np.random.default_rng(seed)
    embeddings, precisions = rng.normal(size=(frames, DIMENSIONS)), rng.uniform(0.1, 3, frames)
    shared = multivariate_normal(cov=1 + np.diag(1 / precisions)).logpdf(embeddings.T).sum()
    at_zero = norm(0, precisions[:, None] ** -0.5).logpdf(embeddings).sum()
    found = log_evidence(torch.tensor(precisions @ embeddings), torch.tensor(precisions.sum()))
    assert float(found) == pytest.approx(shared - at_zero)


def test_the_two_state_posterior_is_the_sum_over_paths():
    level = np.array([0.4, -0.9, 0.1, 0.8, -0.3])
    paths = np.array(list(itertools.product((0, 1), repeat=5)))
    joint = norm(2 * paths - 1, 1.4).pdf(level).prod(1) * np.where(np.diff(paths), 0.1, 0.9).prod(1)
    found = presence.two_state_model(-1, 1, 1.4, 0.1).infer({"level": level[:, None]}).probs["state"][:, 1]
    np.testing.assert_allclose(found, joint @ paths / joint.sum(), atol=1e-5)


def test_voices_that_swap_outputs_are_put_back(voices):
    masks = torch.cat([voices, 1e-6 + 0 * voices[:1]]).movedim(0, -1)
    masks = masks / masks.sum(-1, keepdim=True)
    swapped = torch.where((torch.arange(len(masks)) // 150 % 2 == 1)[:, None, None], masks[..., [1, 0, 2]], masks)
    found, weight = Assignment(voices.sum(0), swapped).masks, voices.sum(0)[..., None].sqrt()
    errors = [((found[..., order] - masks).abs() * weight).sum() for order in ([0, 1, 2], [1, 0, 2])]
    assert min(errors) < 0.1 * ((swapped - masks).abs() * weight).sum()


def test_a_voice_that_is_seen_to_be_spoken_is_the_talker_s_however_it_sounds(voices):
    second_s_turn = (torch.arange(voices.shape[1]) // 150 % 2 == 1)[:, None]
    turns = torch.stack([voices[0] * ~second_s_turn, voices[1] * second_s_turn, 1e-6 + 0 * voices[0]], -1)
    bands, masks = turns.sum(-1), turns / turns.sum(-1, keepdim=True)
    both, one = (Assignment(bands, masks, standard(loudness(envelope(seen)))) for seen in (bands, turns[..., 0]))
    for assignment in (both, one):  # each output is one voice throughout
        assignment.posterior.believe("state", 50 * torch.eye(4)[0].expand(len(assignment.posterior.data), -1))
    assert both.second_voice < 0.2
    assert one.second_voice > 0.95


def posterior(voices, seen=None, known=None, may_be_silent=False):
    evidence = VoiceEvidence(40 * torch.eye(2, DIMENSIONS), torch.full((2,), 10.0))
    return identify(voices, evidence, seen, torch.ones(voices.shape[1], dtype=torch.bool), known, may_be_silent)


@pytest.mark.parametrize(("talker", "lag"), [(0, 0), (1, -4), (1, 12)])
def test_the_lips_choose_the_voice_and_find_its_lag(voices, talker, lag):
    noise = torch.randn(voices.shape[1], generator=torch.Generator().manual_seed(0))
    found = posterior(voices, delayed(standard(loudness(envelope(voices[talker]))), -lag) + noise)
    assert found.lips > 0.99
    assert found.lag == lag
    torch.testing.assert_close(found.kept, torch.eye(2)[talker], atol=0.01, rtol=0)


def test_with_nothing_to_go_by_equal_voices_are_both_kept_and_a_faint_one_is_not(voices):
    assert posterior(voices).kept.tolist() == [1, 1]
    assert posterior(voices * torch.tensor([0.01, 1])[:, None, None]).kept.tolist() == pytest.approx([0, 1], abs=0.01)


def test_a_probability_that_rounds_to_over_one_keeps_its_voice():
    assert Identity(torch.tensor([1.0000001, 0.0]), 1.0, 1.0, 0).kept.tolist() == [1, 0]


def test_a_stranger_is_removed_only_if_the_lips_say_that_it_is_not_the_face_s_voice(voices):
    known = VoiceEvidence(-40 * torch.eye(2, DIMENSIONS).sum(0), torch.tensor(10.0))
    alone = voices * torch.tensor([1, 1e-4])[:, None, None]
    own, unrelated = (standard(loudness(envelope(voice))) for voice in voices)
    assert posterior(alone, None, known, True).kept[0] == 1
    assert (wrong_model := posterior(alone, own, known, True)).kept[0] == 1
    assert wrong_model.enrolled < 0.01
    assert posterior(alone, unrelated.flip(0), known, True).kept[0] < 0.1


def presence_of(talker, rival=0.0, noise=0.0):
    sources = torch.stack([talker, rival + 0 * talker, noise + 1e-4 + 0 * talker], -1)
    return presence.interference(sources.sum(-1), sources / sources.sum(-1, keepdim=True)).T


def test_noise_is_present_only_where_there_is_some(voices):
    _, found = presence_of(voices[0], noise=0.3 * (torch.arange(voices.shape[1]) // 100 == 3)[:, None])
    assert found[310:390].min() > 0.99
    assert max(found[:270].max(), found[430:].max()) < 0.01


def test_half_a_second_of_another_voice_is_believed_and_is_no_reason_to_remove_noise(voices):
    start = int(voices[1].mean(1).unfold(0, 25, 1).median(1).values.argmax())
    rival = torch.zeros_like(voices[1])
    rival[start : start + 25] = voices[1, start : start + 25]
    found, noise = presence_of(voices[0], rival)
    assert found[start + 5 : start + 20].min() > 0.9
    assert noise.max() < 0.01


def test_knocks_on_the_table_are_not_taken_for_a_noisy_room(voices):
    knocks = 300 * torch.exp(-(torch.arange(voices.shape[1]) % 70) / 3)[:, None] * (torch.arange(128) < 20)
    assert presence_of(voices[0], noise=knocks).max() < 0.01
