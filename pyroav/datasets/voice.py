"""A formant synthesiser: glottal pulses through a cascade of moving resonators, with hiss for the fricatives."""

import numpy as np
from jaxtyping import Complex, Float
from scipy import fft, signal

from pyroav.datasets.articulation import Articulation

RATE = 16_000
PEAK = 0.5
ROOM_NOISE = 3e-4  # standard deviation: about 45 dB under the speech
BREATHINESS = 0.04
HISS_LEVEL = 0.3

HOP = 80  # the resonators move every 5 ms
FFT_SIZE = 512  # a block of two hops, and room for the resonators to ring out
BLOCKS_AT_ONCE = 256


def synthesise(
    articulation: Articulation, samples: int, pitch: float, tract_scale: float, rng: np.random.Generator
) -> Float[np.ndarray, " samples"]:
    """The sound of an articulation at `RATE`, around `pitch` Hz and with every resonance times `tract_scale`."""
    times = np.arange(samples) / RATE
    knots = np.arange(0, times[-1], 0.02)
    jitter = np.interp(times, knots, rng.normal(0, 0.08, len(knots)))
    fundamental = pitch * 2 ** ((articulation.at("semitones", times) + jitter) / 12)
    breath, turbulence, room = rng.standard_normal((3, samples))
    glottis = _blocks(_pulses(fundamental) + BREATHINESS * breath)
    hiss = _blocks(turbulence)

    # Each block is filtered by the tract as it stands at the block's middle, and the results overlap and add.
    sound = np.zeros(len(glottis) * HOP + FFT_SIZE)
    for first in range(0, len(glottis), BLOCKS_AT_ONCE):
        blocks = np.arange(first, min(first + BLOCKS_AT_ONCE, len(glottis)))
        voiced, fricated = _responses(articulation, blocks * HOP / RATE, tract_scale)
        spectra = voiced * fft.rfft(glottis[blocks], FFT_SIZE) + fricated * fft.rfft(hiss[blocks], FFT_SIZE)
        for block, filtered in zip(blocks, fft.irfft(spectra), strict=True):
            sound[block * HOP : block * HOP + FFT_SIZE] += filtered
    sound = sound[HOP : HOP + samples]
    return (sound * PEAK / np.abs(sound).max() + ROOM_NOISE * room).astype(np.float32)


def _pulses(fundamental: Float[np.ndarray, " samples"]) -> Float[np.ndarray, " samples"]:
    """Equal harmonics up to half the sample rate, summed in closed form, with unit power."""
    phase = 2 * np.pi * (np.cumsum(fundamental / RATE) % 1 - 0.5)
    harmonics = np.floor(RATE / 2 / fundamental)
    terms = 2 * harmonics + 1
    dirichlet = terms * np.sinc(terms * phase / (2 * np.pi)) / np.sinc(phase / (2 * np.pi))
    return (dirichlet - 1) / np.sqrt(2 * harmonics)


def _blocks(source: Float[np.ndarray, " samples"]) -> Float[np.ndarray, "blocks length"]:
    """Half-overlapping Hann blocks that sum to the source; block k is centred on sample k * HOP."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(source, (HOP, 2 * HOP)), 2 * HOP)[::HOP]
    return (windows * signal.get_window("hann", 2 * HOP)).astype(np.float32)


def _responses(
    articulation: Articulation, times: Float[np.ndarray, " blocks"], tract_scale: float
) -> tuple[Complex[np.ndarray, "blocks bins"], Complex[np.ndarray, "blocks bins"]]:
    """Frequency responses from the glottis and from the constriction to the listener."""

    def track(name: str) -> np.ndarray:
        return articulation.at(name, times)[:, None].astype(np.float32)

    s = (1j * fft.rfftfreq(FFT_SIZE, 1 / RATE) / tract_scale).astype(np.complex64)

    def resonator(centre: np.ndarray | float, bandwidth: np.ndarray | float) -> np.ndarray:
        return centre**2 / (s * (s + bandwidth) + centre**2)

    damping = 1 + 2 * track("nasality")
    # A tube has a resonance every 1000 Hz without end; those above the band still lift the ones within it.
    higher = np.prod([resonator(centre, centre / 14) for centre in range(3500, 20_000, 1000)], axis=0)
    glottal_flow_and_radiation = s / 100 / (1 + s / 100) ** 2 / (1 + s / 4000)
    tract = resonator(track("f1"), 80 * damping) * resonator(track("f2"), 100 * damping)
    tract *= resonator(track("f3"), 150 * damping) * (higher * glottal_flow_and_radiation)
    centre = track("hiss_centre")
    constriction = s**2 * resonator(centre, centre / 3)
    return track("voicing") * _unit_power(tract), HISS_LEVEL * track("frication") * _unit_power(constriction)


def _unit_power(response: Complex[np.ndarray, "blocks bins"]) -> Complex[np.ndarray, "blocks bins"]:
    return response * np.mean(np.abs(response) ** 2, axis=-1, keepdims=True) ** -0.5
