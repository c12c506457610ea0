"""Synthetic noises of the kinds that the open recordings lack: machines, impacts and music."""

import numpy as np
from corpora import RATE
from scipy.signal import butter, fftconvolve, lfilter


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def drift(rng, length, hertz):
    """A random curve of about unit variance that changes `hertz` times a second."""
    knots = rng.standard_normal(int(length / RATE * hertz) + 2)
    return np.interp(np.arange(length) * (hertz / RATE), np.arange(len(knots)), knots)


def filtered(rng, samples, spread_db, slope_db=0.0, knots=10):
    """Through a random smooth filter, which falls by `slope_db` an octave."""
    octaves = np.log2(np.fft.rfftfreq(len(samples), 1 / RATE) + 30)
    curve = np.interp(octaves, np.linspace(5, 13, knots), rng.normal(0, spread_db, knots)) - slope_db * octaves
    return unit(np.fft.irfft(np.fft.rfft(samples) * 10 ** (curve / 20), len(samples)))


def unit(samples):
    return samples / (samples.std() + 1e-12)


def coloured(rng, length):
    noise = filtered(rng, rng.standard_normal(length), 6, rng.uniform(-1, 5), rng.integers(5, 30))
    return noise * np.exp(rng.choice([0, 0.3, 0.8]) * drift(rng, length, log_uniform(rng, 0.3, 12)))


def motor(rng, length):
    """A train of pulses through fixed resonances, whose speed is steady or revs."""
    throttle = np.tanh(1.5 * drift(rng, length, log_uniform(rng, 0.3, 2.5)))
    wander = rng.choice([0.01, 0.1, 0.3, 0.6]) * throttle + log_uniform(rng, 1e-3, 0.03) * drift(rng, length, 25)
    phase = np.cumsum(log_uniform(rng, 30, 400) * np.exp(wander) / RATE)
    cycle = np.fft.irfft(np.r_[0, rng.standard_normal(60) + 1j * rng.standard_normal(60)], 2048)
    tone = unit(cycle[(phase % 1 * 2048).astype(int)])
    hiss = rng.standard_normal(length) * (1 + rng.uniform() * np.cos(2 * np.pi * phase)) * log_uniform(rng, 0.1, 1.5)
    sound = filtered(rng, tone + hiss, 5, rng.uniform(-1, 4), rng.integers(6, 30))
    return sound * np.exp(rng.uniform(0, 0.9) * throttle)


def revving(rng, length):
    """The log speed of an engine whose throttle opens and shuts, and that labours under a load."""
    steps = length // 160 + 2
    held = np.cumsum(rng.random(steps) < log_uniform(rng, 0.002, 0.02))
    throttle = rng.choice([-1, -0.4, -0.1, 0], held[-1] + 1, p=[0.2, 0.15, 0.25, 0.4])[held]
    inertia = np.exp(-1 / log_uniform(rng, 6, 50))
    speed = lfilter([1 - inertia], [1, -inertia], throttle, zi=[inertia * throttle[0]])[0] * rng.uniform(0.2, 1.2)
    load = log_uniform(rng, 0.012, 0.12) * drift(rng, length, log_uniform(rng, 1.5, 8))
    load += log_uniform(rng, 0.002, 0.02) * drift(rng, length, 25)
    return np.interp(np.arange(length) / 160, np.arange(steps), speed) + load


def engine(rng, length):
    """Uneven firings at the pitch of a voice, which ring in an exhaust. Only its timing tells it from a vowel."""
    speed = revving(rng, length)
    cycles = np.cumsum(log_uniform(rng, 90, 330) * np.exp(speed) / RATE)
    firings = np.flatnonzero(np.diff(np.floor(cycles)))
    strength = 1 + rng.choice([0, 0, 0.2, 0.6]) * (-1) ** np.arange(len(firings))
    strength = strength * rng.lognormal(0, log_uniform(rng, 0.03, 0.4), len(firings))
    pulses = np.zeros(length)
    pulses[(firings + rng.normal(0, log_uniform(rng, 0.3, 4), len(firings))).astype(int).clip(0, length - 1)] = strength
    ringing = rng.standard_normal(1600) * np.exp(-np.arange(1600) / log_uniform(rng, 8, 300))
    pulses = lfilter(*butter(4, rng.uniform(70, 160), "high", fs=RATE), pulses)
    tone = filtered(rng, fftconvolve(pulses, ringing)[:length], 5, rng.uniform(1, 7), rng.integers(6, 25))
    rasp = filtered(rng, rng.standard_normal(length) * (1 + rng.uniform() * np.cos(2 * np.pi * cycles)), 5, 1.5)
    wander = rng.uniform(0, 0.35) * drift(rng, length, log_uniform(rng, 0.5, 8))
    return (tone + log_uniform(rng, 0.05, 0.7) * rasp) * np.exp(rng.uniform(0.3, 2) * speed + wander)


def revved(rng, recording, length):
    """A real noise played at an engine's changing speed, which turns a rotor's beat or a rattle into a pitch."""
    speed = revving(rng, length)
    places = np.cumsum(log_uniform(rng, 1, 9) * np.exp(speed)) % (len(recording) - 1)
    return np.interp(places, np.arange(len(recording)), recording) * np.exp(rng.uniform(0, 1.5) * speed)


def _struck(rng):
    """Damped modes and a click, as of crockery, keys or a door."""
    time, lowest, decay = np.arange(RATE // 2) / RATE, log_uniform(rng, 80, 2500), log_uniform(rng, 0.005, 0.15)
    hertz = log_uniform(rng, lowest, min(30 * lowest, 7800), (rng.integers(3, 14), 1))
    modes = np.sin(2 * np.pi * hertz * time) * np.exp(-time / (decay * log_uniform(rng, 0.3, 2, hertz.shape)))
    click = filtered(rng, rng.standard_normal(len(time)), 6) * np.exp(-time / log_uniform(rng, 0.002, 0.05))
    return unit(rng.lognormal(0, 0.8, len(hertz)) @ modes) + log_uniform(rng, 0.2, 2) * unit(click)


def clatter(rng, length):
    sound, per_second = np.zeros(length), log_uniform(rng, 0.2, 2)
    for _ in range(rng.integers(2, 8)):
        strikes, count = np.zeros(length), 1 + rng.poisson(per_second * length / RATE)
        strikes[rng.integers(length, size=count)] = rng.lognormal(0, 0.9, count)
        sound += fftconvolve(strikes, _struck(rng))[:length]
    return unit(sound) + log_uniform(rng, 0.03, 1) * coloured(rng, length)


def music(rng, length):
    """A few parts that play notes of one scale to one beat."""
    sound, beat = np.zeros(length), int(RATE * rng.uniform(0.12, 0.4))
    scale = rng.uniform(50, 100) * 2 ** (np.add.outer(np.arange(5) * 12, [0, 2, 4, 5, 7, 9, 11]).ravel() / 12)
    for _ in range(rng.integers(2, 6)):
        partials = rng.lognormal(0, 0.7, 12) / np.arange(1, 13) ** rng.uniform(0.5, 2.5)
        register, held, decay = rng.integers(0, 24), beat * rng.choice([1, 2, 4, 8]), log_uniform(rng, 0.08, 3)
        time = np.arange(held) / RATE
        shape = np.exp(-time / decay) * np.minimum(time / log_uniform(rng, 0.003, 0.08), 1)
        shape *= np.minimum(time[::-1] / 0.02, 1)
        for start in range(0, length - held, held):
            hertz = scale[register + rng.integers(10)] * np.arange(1, 13)
            waves = np.sin((2 * np.pi * np.outer(hertz, time)).astype(np.float32))
            sound[start : start + held] += (partials * (hertz < RATE / 2)) @ waves * shape
    drums = np.zeros(length)
    drums[:: 2 * beat] = rng.choice([0, 0.3])
    return unit(sound) + fftconvolve(drums, _struck(rng))[:length]


KINDS = {"coloured": coloured, "motors": motor, "engines": engine, "clatter": clatter, "music": music}
