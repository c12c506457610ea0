"""Measures of how well speech is recovered. Every experiment and benchmark scores through these."""

import warnings
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import soxr
from numpy.typing import ArrayLike

from pyroav.errors import InputError

LIMIT_DB = 100.0  # measures stay within this either way, so that means over clips are finite
PESQ_RATE = 16_000
LONGEST_PESQ_SECONDS = 40.0  # the ITU's code has room for 50 utterances, and overruns its arrays on more


def si_sdr(estimate: ArrayLike, clean: ArrayLike) -> float:
    """Scale-invariant signal-to-distortion ratio in dB (Le Roux et al., 2019), with means left in.

    A silent estimate holds none of the speech and scores -100 dB; a perfect one scores 100 dB.
    """
    estimate, clean = _pair(estimate, clean)
    target = clean * (estimate @ clean) / (clean @ clean)
    return _ratio_db(target, estimate - target)


def snr(estimate: ArrayLike, clean: ArrayLike) -> float:
    """Power of the clean signal over that of the error, in dB: 0 for a silent estimate, 100 for a perfect one."""
    estimate, clean = _pair(estimate, clean)
    return _ratio_db(clean, estimate - clean)


def stoi(estimate: ArrayLike, clean: ArrayLike, rate: int, extended: bool = False) -> float:
    """Short-time objective intelligibility (Taal et al., 2011), from pystoi: about 0 to 1.

    Raises:
        InputError: if the clean signal has under 0.4 s of speech, where pystoi would return 1e-5.
    """
    import pystoi

    estimate, clean = _pair(estimate, clean)
    state = np.random.get_state()
    np.random.seed(0)  # ESTOI dithers from the global generator, which decides the score of digital silence
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Not enough STFT frames")
            return float(pystoi.stoi(clean, estimate, rate, extended))
    except (RuntimeWarning, np.exceptions.AxisError) as error:
        raise InputError("STOI needs at least 0.4 s of speech in the clean signal") from error
    finally:
        np.random.set_state(state)


def estoi(estimate: ArrayLike, clean: ArrayLike, rate: int) -> float:
    """Extended STOI (Jensen and Taal, 2016), which also holds for modulated noise. It raises as `stoi` does."""
    return stoi(estimate, clean, rate, extended=True)


def pesq(estimate: ArrayLike, clean: ArrayLike, rate: int) -> float:
    """Wideband PESQ (ITU-T P.862.2), from the optional `pesq` package: about 1 to 4.6.

    Raises:
        InputError: without that package, or on a signal that is silent, has no utterance, or is over 40 s.
    """
    require_pesq()
    import pesq as library

    estimate, clean = _pair(audible(estimate, "estimate"), clean)
    if len(clean) > LONGEST_PESQ_SECONDS * rate:
        raise InputError(f"PESQ takes at most {LONGEST_PESQ_SECONDS:g} s, not {len(clean) / rate:.0f} s")
    if rate != PESQ_RATE:
        estimate, clean = (soxr.resample(signal, rate, PESQ_RATE) for signal in (estimate, clean))
    try:
        return float(library.pesq(PESQ_RATE, clean, estimate, "wb"))
    except (library.PesqError, ValueError) as error:
        raise InputError(f"PESQ cannot score this ({type(error).__name__})") from error


def require_pesq() -> None:
    if find_spec("pesq") is None:
        raise InputError("PESQ is an optional extra: pip install 'pyroav[pesq]'")


class Measure(NamedTuple):
    title: str
    decimals: int
    compute: Callable[[ArrayLike, ArrayLike, int], float]


MEASURES = {
    "si_sdr": Measure("SI-SDR (dB)", 1, lambda estimate, clean, _: si_sdr(estimate, clean)),
    "stoi": Measure("STOI", 3, stoi),
    "estoi": Measure("ESTOI", 3, estoi),
    "pesq": Measure("PESQ", 2, pesq),
}


def score(estimate: ArrayLike, clean: ArrayLike, rate: int, measures: Iterable[str]) -> dict[str, float]:
    """The named `MEASURES` of one estimate."""
    return {name: MEASURES[name].compute(estimate, clean, rate) for name in measures}


def si_sdr_gain(estimate: ArrayLike, mixture: ArrayLike, clean: ArrayLike) -> float:
    """SI-SDR improvement in dB: the estimate's, less that of the mixture that it was made from."""
    return si_sdr(estimate, clean) - si_sdr(mixture, clean)


def _ratio_db(signal: np.ndarray, error: np.ndarray) -> float:
    if not signal.any():
        return -LIMIT_DB
    with np.errstate(divide="ignore"):
        return float(np.clip(10 * np.log10((signal @ signal) / (error @ error)), -LIMIT_DB, LIMIT_DB))


def _pair(estimate: ArrayLike, clean: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    estimate, clean = _waveform(estimate, "estimate"), audible(clean, "clean signal")
    if len(estimate) != len(clean):
        raise InputError(f"the estimate has {len(estimate)} samples but the clean signal has {len(clean)}")
    return estimate, clean


def audible(samples: ArrayLike, name: str) -> np.ndarray:
    waveform = _waveform(samples, name)
    if not waveform.any():
        raise InputError(f"the {name} is {'silent' if len(waveform) else 'empty'}")
    return waveform


def _waveform(samples: ArrayLike, name: str) -> np.ndarray:
    waveform = np.asarray(samples).astype(np.float64)
    if waveform.ndim != 1:
        raise InputError(f"the {name} must be one channel of samples, not an array of shape {waveform.shape}")
    if not np.isfinite(waveform).all():
        raise InputError(f"the {name} has samples that are not finite")
    return waveform
