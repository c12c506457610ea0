"""Random mixtures of a talker, a rival and noise, with the augmentation that stands in for rooms and microphones."""

from typing import NamedTuple

import numpy as np
import soxr
import torch
from corpora import RATE
from scipy import fft
from synthetic_noise import KINDS, drift, log_uniform, revved, unit

from pyroav.distributions import power
from pyroav.enhancer.filterbank import FRONT_END
from pyroav.enhancer.loss import Example
from pyroav.media import stft

CROP_FRAMES, CROPS = 160, 4
FRAMES = CROP_FRAMES * CROPS
SAMPLES = FRAMES * FRONT_END.hop
TALKERS = {"readers": 0.55, "adults": 0.39, "children": 0.06}
NOISES = {
    "events": 0.12,
    "ambiences": 0.13,
    "babble": 0.25,
    "motors": 0.06,
    "engines": 0.2,
    "revved": 0.06,
    "clatter": 0.09,
    "coloured": 0.04,
    "music": 0.05,
}
BANK = {"engines": 600, "revved": 200, "babble": 600}  # of 200 for each other synthetic kind
OWN_VOICE = 0.2  # of the rivals
HERTZ = np.fft.rfftfreq(FRONT_END.window, 1 / RATE)


class Scene(NamedTuple):
    example: Example
    own_voice: bool  # whether the rival sounds just like the talker, so that only the lips can tell them apart


def pick(rng, corpus, shares):
    recordings = corpus[rng.choice(list(shares), p=list(shares.values()))]
    while True:  # a short sentence would loop, and the talker's states would then have heard what they explain
        recording = recordings[rng.integers(len(recordings))]
        if shares is not TALKERS or rng.random() < (len(recording) / SAMPLES) ** 2:
            return recording


def played(rng, recording, speed):
    """Speed perturbation of a random stretch, looped if need be."""
    stretch = np.resize(np.roll(recording, -rng.integers(len(recording))), int(SAMPLES * speed) + 64)
    return soxr.resample(stretch.astype(np.float32), RATE * speed, RATE, "LQ")[:SAMPLES]


def reverberant(rng, samples):
    """In a simulated room: a few early reflections and an exponential tail."""
    rt60 = log_uniform(rng, 0.12, 0.8)
    time = np.arange(int(min(rt60, 0.5) * RATE)) / RATE
    tail = rng.standard_normal(len(time)) * np.exp(-6.9 * time / rt60) * (time > 0.003)
    tail[rng.integers(30, 500, 6)] += rng.normal(0, 6, 6)
    response = (tail / np.linalg.norm(tail) * 10 ** (-rng.uniform(-1, 16) / 20)).astype(np.float32)
    response[0] = 1
    return fft.irfft(fft.rfft(samples) * fft.rfft(response, len(samples)), len(samples))


def equalised(rng, samples, spread_db):
    """The spectrum at unit power, through a random microphone."""
    octaves, knots = np.log2(HERTZ + 30), rng.integers(5, 14)
    curve = np.interp(octaves, np.linspace(5, 13, knots), rng.normal(0, spread_db, knots))
    gain = 10 ** ((curve + rng.normal(0, spread_db / 3) * octaves) / 20)
    if rng.random() < 0.3:
        gain /= np.sqrt(1 + (log_uniform(rng, 60, 350) / (HERTZ + 1)) ** 4)
    if rng.random() < 0.15:
        gain /= np.sqrt(1 + (HERTZ / rng.uniform(3000, 7500)) ** 40)
    spectrum = stft(samples, FRONT_END.window, FRONT_END.hop)[:FRAMES]
    return at_level(spectrum * torch.from_numpy((gain / gain.max()).astype(np.float32)), 0)


def at_level(spectrum, decibels):
    return spectrum * float(10 ** (decibels / 20) / (power(spectrum).mean().sqrt() + 1e-15))


def with_pauses(rng, samples):
    """Silence between phrases, cut in where the speech is quietest."""
    frames = samples.reshape(FRAMES, -1)
    levels, longest = frames.var(1), rng.choice([30, 80, 200])
    cuts = [start + levels[start : start + 50].argmin() for start in range(rng.integers(100), FRAMES - 50, 110)]
    silences = [np.zeros((rng.integers(longest), frames.shape[1]), np.float32) for _ in range(len(cuts) + 1)]
    phrases = [part for pair in zip(np.split(frames, cuts), silences, strict=True) for part in pair]
    return np.concatenate(phrases)[:FRAMES].ravel()


def voice(rng, recording, speed):
    samples = played(rng, recording, speed)
    if rng.random() < 0.3:  # dynamic range compression
        levels = np.convolve(samples.reshape(FRAMES, -1).var(1), np.hanning(9), "same")
        gain = (levels + 0.03 * levels.mean()) ** -rng.uniform(0.1, 0.3)
        samples = samples * np.interp(np.arange(SAMPLES) / FRONT_END.hop, np.arange(FRAMES), gain).astype(np.float32)
    if rng.random() < 0.35:
        samples = with_pauses(rng, samples)
    return reverberant(rng, samples) if rng.random() < 0.45 else samples


def noise(rng, corpus):
    recording = pick(rng, corpus, NOISES)
    samples = played(rng, recording, log_uniform(rng, 0.75, 1.33))
    if rng.random() < 0.15:  # one noise gives way to another
        change, later = rng.integers(SAMPLES), played(rng, pick(rng, corpus, NOISES), 1.0)
        samples[change:] = later[change:] * log_uniform(rng, 0.4, 2.5)
    return equalised(rng, reverberant(rng, samples) if rng.random() < 0.2 else samples, 4)


def intermittent(rng, spectrum):
    length = rng.integers(40, 300)
    start = rng.integers(FRAMES - length)
    return spectrum * ((torch.arange(FRAMES) - start).remainder(FRAMES) < length)[:, None]


def room_tone(rng):
    """A clean recording's own faint background and rumble, which count as part of the voice."""
    spectrum = torch.randn(FRAMES, FRONT_END.bins, dtype=torch.complex64)
    shape = (HERTZ + 50) ** -rng.uniform(0.3, 1.2)
    shape *= 10 ** (-rng.uniform(26, 55) / 20) / np.sqrt(np.mean(shape**2))
    tone = spectrum * torch.from_numpy(shape.astype(np.float32))
    if rng.random() < 0.3:
        rumble = 1 / (1 + (HERTZ / rng.uniform(10, 45)) ** rng.uniform(2.5, 5))
        gusts = np.exp(rng.uniform(0, 1.3) * drift(rng, SAMPLES, log_uniform(rng, 1, 12))[:: FRONT_END.hop])
        tone += at_level(spectrum * torch.from_numpy(np.outer(gusts, rumble).astype(np.float32)), -rng.uniform(2, 22))
    return tone


def draw(rng, corpus):
    """A scene of 12.8 s, whose sources are a talker, a rival and noise."""
    recording, speed = pick(rng, corpus, TALKERS), log_uniform(rng, 0.82, 1.2)
    has_rival, has_noise = [(0, 1), (1, 0), (1, 1), (0, 0)][rng.choice(4, p=[0.38, 0.47, 0.11, 0.04])]
    own_voice, microphone = bool(has_rival and rng.random() < OWN_VOICE), rng.integers(2**31)
    said = voice(rng, recording, speed)
    talker = equalised(np.random.default_rng(microphone), said, 3.5) + room_tone(rng)
    rival, background = torch.zeros_like(talker), torch.zeros_like(talker)
    if has_rival:
        if own_voice:  # other words of the same recording
            rival = equalised(np.random.default_rng(microphone), played(rng, recording, speed), 3.5)
        else:
            rival = equalised(rng, voice(rng, pick(rng, corpus, TALKERS), log_uniform(rng, 0.82, 1.2)), 3.5)
        rival = at_level(rival, rng.normal(-1, 4.5))
        rival = intermittent(rng, rival) if rng.random() < 0.12 else rival
    if has_noise:
        background = noise(rng, corpus)
        if rng.random() < 0.25:
            background = background + at_level(noise(rng, corpus), -rng.uniform(0, 12))
        snr = rng.uniform(7, 20) if rng.random() < 0.22 + 0.45 * has_rival else rng.normal(0, 4)
        background = at_level(background, -snr)
        background = intermittent(rng, background) if rng.random() < 0.08 else background
    if has_noise and rng.random() < 0.06:  # nobody speaks
        talker, rival = 1e-3 * talker, 1e-3 * rival
    return Scene(Example.of(torch.stack([talker, rival, background])), own_voice)


def babble(rng, corpus):
    """Four to twelve voices, of few talkers or of many."""
    count = rng.integers(4, 13)
    talkers = [(pick(rng, corpus, TALKERS), log_uniform(rng, 0.85, 1.15)) for _ in range(rng.integers(2, count + 1))]
    return sum(unit(played(rng, *talkers[n % len(talkers)])) * 10 ** rng.normal(0, 0.07) for n in range(count))


def with_synthetic_noise(corpus, rng):
    """The corpus, with a bank of babble and of each synthetic kind."""
    real = corpus["events"] + corpus["ambiences"]
    makers = KINDS | {
        "revved": lambda rng, length: revved(rng, real[rng.integers(len(real))], length),
        "babble": lambda rng, _: babble(rng, corpus),
    }
    made = {name: [make(rng, SAMPLES) for _ in range(BANK.get(name, 200))] for name, make in makers.items()}
    return corpus | {name: [unit(sound).astype(np.float16) for sound in bank] for name, bank in made.items()}
