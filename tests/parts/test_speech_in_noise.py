import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import elbo, ragged, scrambled, total_bound

import pyroav as pav
from pyroav.distributions import ComplexNormal
from pyroav.inference import adapt
from pyroav.parts.coupled import seeded

both_noises = pytest.mark.parametrize("noise", [pav.Independent, pav.Markov])


def mixture(noise, seed=0, state=pav.Independent):
    model = pav.Coupled(state(3), audio=pav.SpeechInNoise(noise(2), bins=4), reading=pav.Features(2))
    model.audio.noise_variance = 10 * model.audio.noise_variance
    return scrambled(model, seed)


@settings(max_examples=6)
@given(st.integers(0, 1000), st.sampled_from([1.0, 0.07, 0.0]))
@both_noises
def test_the_elbo_equals_the_bound(noise, seed, weight):
    model = mixture(noise, seed, pav.Markov)
    model.audio.weight = weight
    data = ragged(model, seed)
    assert elbo(model, data) == pytest.approx(total_bound(model, data), abs=1e-8, rel=0)


@given(st.integers(0, 1000), st.sampled_from([1.0, 0.07]))
def test_pairs_of_states_are_inferred_exactly_with_only_their_likelihood_tempered(seed, weight):
    model = mixture(pav.Independent, seed)
    audio, heard = model.audio, model.simulate(7, seed)["audio"]
    audio.weight, speech = weight, audio.gain**2 * audio.variance[:, None]
    likelihood = ComplexNormal(0, speech + audio.noise_variance).log_prob(heard[:, None, None]).sum(-1)
    joint = (weight * likelihood + torch.outer(model.state.probs, audio.noise_state.probs).log()).flatten(1)
    posterior = model.infer({"audio": heard})
    torch.testing.assert_close(posterior.pointwise_bound, joint.logsumexp(1))
    wiener = (speech / (speech + audio.noise_variance)).flatten(0, 1)
    torch.testing.assert_close(posterior.estimate("audio"), joint.softmax(1) @ wiener * heard)


@both_noises
def test_it_passes_the_check(noise):
    report = pav.check(mixture(noise, state=pav.Markov))
    assert report, report


@both_noises
def test_the_noise_states_of_a_recording_are_learned_with_the_speech_held(noise):
    model = pav.Coupled(pav.Independent(4), audio=pav.SpeechInNoise(noise(2), bins=32))
    truth = copy.deepcopy(model)
    truth.audio.noise_variance = torch.stack([torch.linspace(0.1, 1, 32) ** 2, torch.linspace(3, 1, 32)])
    data = model.frames(truth.simulate(3000, seed=0))
    with seeded(0), torch.no_grad():
        model.audio.calibrate(data.values["audio"], torch.full((3000, 4), 0.25), None)
        adapt(model, data, passes=60)
    found = model.audio.noise_variance[model.audio.noise_variance.sum(1).argsort()]
    assert (found / truth.audio.noise_variance).log().abs().mean() < 0.1
    assert torch.equal(model.audio.variance, truth.audio.variance)


def test_a_noise_mixture_beats_one_gaussian_against_a_real_talker(recordings):
    enrolment, clean = (pav.load(recordings / f"talkers/s1/enrol-0{take}.mkv") for take in (1, 2))
    other = pav.load(recordings / "voices/female.flac").waveform
    noisy = clean.with_sound(pav.Sound(pav.datasets.mix(clean.waveform, other, snr_db=0), 16_000))
    scores = []
    for audio in (pav.Speech(), pav.SpeechInNoise(pav.Independent(16)), pav.SpeechInNoise(pav.Markov(16))):
        model = pav.Coupled(pav.Independent(32), audio=audio, video=pav.Lips(max_shift=0))
        pav.fit(model, enrolment, passes=4)
        scores.append(pav.datasets.si_sdr(pav.enhance(model, noisy).sound.samples[0], clean.waveform))
    assert min(scores[1:]) > scores[0] + 1 > 2
