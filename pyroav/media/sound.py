"""Sound at its own rate and channels."""

from dataclasses import dataclass

import numpy as np
import soxr
from jaxtyping import Float32

from pyroav.errors import InputError
from pyroav.media.encoding import AUDIO_SUFFIXES, add_sound, open_output
from pyroav.media.output import PathLike

DEAD_CHANNEL_POWER = 1e-4  # relative to the loudest channel
OPPOSITE_CORRELATION = -0.3


@dataclass(eq=False)
class Sound:
    """Samples with full scale at 1, and their rate in Hz. A one-dimensional array is one channel."""

    samples: Float32[np.ndarray, "channels n"]
    rate: int

    def __post_init__(self) -> None:
        samples = np.atleast_2d(np.asarray(self.samples))
        if samples.dtype.kind != "f":
            raise InputError(f"samples must be floating point with full scale at 1, not {samples.dtype}")
        if samples.ndim != 2 or samples.size == 0 or len(samples) > 64:
            raise InputError(f"samples must be [n] or [channels, n], with 1 to 64 channels, not {list(samples.shape)}")
        if not self.rate >= 1 or self.rate % 1:
            raise InputError(f"the sample rate must be a positive whole number, not {self.rate}")
        self.samples, self.rate = np.ascontiguousarray(samples, dtype=np.float32), int(self.rate)
        if not np.isfinite([self.samples.min(), self.samples.max()]).all():
            raise InputError("the sound holds samples that are not finite")

    @property
    def duration(self) -> float:
        return self.samples.shape[1] / self.rate

    def mono(self, rate: int) -> Float32[np.ndarray, " n"]:
        """The mean of the live channels at `rate`, each turned to the polarity of the loudest."""
        mixed = self.samples[0] if len(self.samples) == 1 else self._downmix_weights() @ self.samples
        return mixed if rate == self.rate else soxr.resample(mixed, self.rate, rate)

    def save(self, path: PathLike) -> None:
        """Write the format that the extension names. Sound that would clip is lowered as a whole."""
        with open_output(path, AUDIO_SUFFIXES) as container:
            _, packets = add_sound(container, path, self.samples, self.rate)
            for packet in packets:
                container.mux(packet)

    def _downmix_weights(self) -> Float32[np.ndarray, " channels"]:
        products = (self.samples @ self.samples.T).astype(np.float64)
        power = products.diagonal()
        loudest = power.argmax()
        live = power >= DEAD_CHANNEL_POWER * power[loudest]
        opposite = products[loudest] < OPPOSITE_CORRELATION * np.sqrt(power * power[loudest])
        polarity = np.where(opposite, -1, 1) * live
        return (polarity * polarity[live.argmax()] / live.sum()).astype(np.float32)
