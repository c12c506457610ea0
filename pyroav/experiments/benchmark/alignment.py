"""Bringing a sound from elsewhere to a mixture's rate, time and length."""

from pathlib import Path
from typing import cast

import numpy as np
from jaxtyping import Float
from scipy.fft import irfft, next_fast_len, rfft

from pyroav.errors import InputError
from pyroav.media import Recording, Sound, load
from pyroav.media.samples import window
from pyroav.tasks.recordings import require_sound

RATE = 16_000
LONGEST_DELAY_SECONDS = 1.0
MOST_MISSING_SECONDS = 0.25  # tools drop a last frame or block
_CLEAR_PEAK = 12  # times the root mean square of the correlation

Waveform = Float[np.ndarray, " samples"]


def read_sound(source: Path | Recording) -> Sound:
    """The sound of a file or recording, which must not be silent."""
    require_sound(recording := source if isinstance(source, Recording) else load(source, video=False))
    return cast(Sound, recording.sound)


def find_delay(late: Waveform, early: Waveform, most: int) -> int:
    """The samples by which one signal follows another, by GCC-PHAT; 0 if no peak stands out.

    Whitening keeps a voice's pitch from raising peaks a period apart. Its floor keeps empty bands out.
    """
    size = next_fast_len(len(late) + len(early), real=True)
    cross = rfft(late.astype(np.float64), size) * rfft(early.astype(np.float64), size).conj()
    whitened = cross / (np.abs(cross) + 1e-3 * np.abs(cross).mean() + 1e-300)
    lags = np.arange(-min(most, len(early) - 1), min(most, len(late) - 1) + 1)
    agreement = np.abs(irfft(whitened, size)[lags])
    return int(lags[agreement.argmax()]) if agreement.max() > _CLEAR_PEAK * np.sqrt(np.mean(agreement**2)) else 0


def aligned(source: Path | Recording, mixture: Waveform) -> tuple[Waveform, str]:
    """A sound on the mixture's samples, and a note of what was done to it.

    The delay is found at the sound's own rate, where it is a whole number of samples, and against the mixture, so
    that the clean speech is no help to a system.

    Raises:
        InputError: if the sound is unreadable, silent, or cut short.
    """
    sound, seconds = read_sound(source), len(mixture) / RATE
    if sound.duration < seconds - MOST_MISSING_SECONDS:
        name = source.name if isinstance(source, Recording) else source
        raise InputError(f"{name}: lasts {sound.duration:.2f} s, and the mixture {seconds:.2f} s")
    own = sound.mono(sound.rate)
    delay = find_delay(own, Sound(mixture, RATE).mono(sound.rate), round(LONGEST_DELAY_SECONDS * sound.rate))
    moved = Sound(window(own[None], delay, round(seconds * sound.rate)), sound.rate).mono(RATE)
    notes = {
        f"resampled from {sound.rate} Hz": sound.rate != RATE,
        f"{len(sound.samples)} channels averaged": len(sound.samples) > 1,
        f"delay of {1000 * delay / sound.rate:.2f} ms removed": delay != 0,
        f"length differed by {sound.duration - seconds:+.3f} s": abs(sound.duration - seconds) > 0.001,
    }
    return window(moved[None], 0, len(mixture))[0], "; ".join(note for note, applies in notes.items() if applies)
