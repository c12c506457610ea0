"""Envelopes, tokens and estimators."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.signal import freqz, lfilter

import pyroav as pav
from pyroav.datasets import Label, read_words
from pyroav.envelopes import Network, degrade, envelope, estimators, find_tokens
from pyroav.envelopes.cepstra import FREQUENCIES, squared_error
from pyroav.envelopes.network import error_and_gradient
from pyroav.media import stft


@pytest.mark.parametrize("pitch", [100, 160])
def test_an_envelope_follows_the_filter_and_not_the_pitch_or_level(pitch):
    poles = 0.93 * np.exp(2j * np.pi * np.array([600, 1700, 2900]) / 16_000)
    tract = np.poly([*poles, *poles.conj()]).real
    pulses = (np.arange(8000) % (16_000 // pitch) == 0) + np.random.default_rng(0).normal(0, 0.01, 8000)
    power = stft(lfilter([1], tract, pulses), 640, 320)[12].abs().square().numpy()
    response = np.log(np.abs(freqz([1], tract, FREQUENCIES, fs=16_000)[1]))
    assert envelope(power, 16_000) == pytest.approx((response - response.min()) / np.ptp(response), abs=0.1)
    assert envelope(1e-9 * power, 16_000) == pytest.approx(envelope(power, 16_000))


@given(st.floats(-12, 24), st.integers(0, 99))
def test_noise_has_exactly_the_snr_asked_for(snr, seed):
    rng = np.random.default_rng(seed)
    clean = rng.random((5, 32))
    noise = degrade(clean, snr, rng) - clean
    assert 10 * np.log10((clean**2).sum(1) / (noise**2).sum(1)) == pytest.approx(np.full(5, snr), abs=1e-9)


def test_each_syllable_gives_a_token_of_the_paper_s_sizes(spoken, tokens):
    words = spoken[0].words
    assert tokens.vowels.tolist() == [word.text for word in words]
    assert all(word.start < time < word.end for word, time in zip(words, tokens.times, strict=True))
    assert tokens.images.shape == (len(words), 20 * 25)
    assert tokens.envelopes.shape == (len(words), 32)
    second_formant = np.abs(FREQUENCIES - 2290).argmin()
    iy, ao = (tokens.envelopes[tokens.vowels == vowel, second_formant - 2].mean() for vowel in ("iy", "ao"))
    assert iy > ao


def test_words_that_are_unknown_unseen_or_outside_the_clip_are_skipped(spoken):
    said, recording = spoken[0], spoken[1].excerpt(0, 8)
    hidden, named, unknown = said.words[0], said.words[8], said.words[9]
    found = recording.mouths.times > hidden.end
    recording = recording.with_mouths(replace(recording.mouths, found=found))
    words = [hidden, named._replace(text="Blue"), unknown._replace(text="seven"), Label(50, 51, "red")]
    assert find_tokens(recording, words).vowels.tolist() == ["uw"]
    with pytest.raises(pav.InputError, match="no label is"):
        find_tokens(recording, words[2:])


@pytest.mark.parametrize(("texts", "vowels"), [("S IH1 K S b uw", "ih uw"), ("s b k", "eh iy ey")])
def test_a_letter_is_a_grid_word_except_among_phones(spoken, texts, vowels):
    said, recording = spoken
    labels = [word._replace(text=text) for word, text in zip(said.words, texts.split(), strict=False)]
    assert find_tokens(recording, labels).vowels.tolist() == vowels.split()


def test_a_real_sentence_gives_its_vowels(recordings):
    clip = recordings / "originals" / "lrae3s.mpg"  # lay red at e three soon
    assert find_tokens(pav.load(clip), read_words(clip)).vowels.tolist() == ["ey", "eh", "ae", "iy", "iy", "uw"]


def test_backpropagation_agrees_with_finite_differences():
    rng = np.random.default_rng(0)
    weights, data = rng.normal(size=8 * 5 + 6 * 32), (rng.normal(size=(9, 7)), rng.random((9, 32)))
    numeric = approx_fprime(weights, lambda w: error_and_gradient(w, *data)[0], 1e-7)
    assert error_and_gradient(weights, *data)[1] == pytest.approx(numeric, abs=1e-7)


def test_the_network_is_500_5_32_and_every_epoch_lowers_its_error(tokens):
    network = Network(tokens, epochs=40)
    errors = network.errors(tokens)
    assert len(network.history[0]) == 501 * 5 + 6 * 32
    assert len(errors) == 41
    assert (np.diff(errors) < 0).all()
    assert squared_error(network(tokens, 7), tokens.envelopes) == errors[7]


def test_the_baselines_agree_with_the_paper_s_equations(tokens):
    train, test = tokens[:40], tokens[40:]
    closest = np.argsort(-np.corrcoef(test.images, train.images)[: len(test), len(test) :])[:, :3]
    assert estimators.nearest_neighbours(train, 3)(test) == pytest.approx(train.envelopes[closest].mean(1))

    mean, level = train.images.mean(0), train.envelopes.mean(0)
    a = np.linalg.eigh(np.cov(train.images.T))[1][:, -5:]
    b = np.linalg.lstsq((train.images - mean) @ a, train.envelopes - level)[0]
    assert estimators.principal_components(train)(test) == pytest.approx((test.images - mean) @ a @ b + level)
