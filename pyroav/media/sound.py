"""Sound at its own rate and channels."""

from dataclasses import dataclass, field
from functools import cached_property

import av
import numpy as np
from jaxtyping import Float32, Float64

from pyroav.errors import InputError
from pyroav.media.channels import layout_name
from pyroav.media.encoding import AUDIO_SUFFIXES, add_sound, open_output, report_left_out
from pyroav.media.output import PathLike
from pyroav.media.samples import blocks, extremes, joined, resampled

DEAD_CHANNEL_POWER = 1e-4  # relative to the loudest channel
OPPOSITE_CORRELATION = -0.3
LARGEST_SAMPLE = 2.0**24  # admits 24-bit values that were stored unscaled; far larger ones overflow a spectrum's power


@dataclass(eq=False)
class Sound:
    """Samples with full scale at 1, and their rate in Hz. A one-dimensional array is one channel.

    Single-precision samples are not copied.

    Attributes:
        layout: FFmpeg's name for the channels' loudspeakers, such as "5.1"; None for channels that are only numbered.
        is_silent: whether every channel is constant.
    """

    samples: Float32[np.ndarray, "channels n"]
    rate: int
    layout: str | None = None
    is_silent: bool = field(init=False, repr=False)

    def __post_init__(self) -> None:
        samples = np.atleast_2d(np.asarray(self.samples))
        if samples.dtype.kind != "f":
            raise InputError(f"samples must be floating point with full scale at 1, not {samples.dtype}")
        if samples.ndim != 2 or samples.size == 0 or len(samples) > 64:
            raise InputError(f"samples must be [n] or [channels, n], with 1 to 64 channels, not {list(samples.shape)}")
        if not self.rate >= 1 or self.rate % 1:
            raise InputError(f"the sample rate must be a positive whole number, not {self.rate}")
        if samples.dtype != np.float32 or min(samples.strides) < 0:  # torch takes no reversed view
            samples = joined(blocks(samples), *samples.shape)
        lowest, highest = limits = extremes(samples)
        if not np.isfinite(limits).all():
            raise InputError("the sound holds samples that are not finite")
        if (peak := np.abs(limits).max()) > LARGEST_SAMPLE:
            raise InputError(f"the sound has a sample of {peak:.3g}, where full scale is 1; it is damaged, or unscaled")
        if self.layout is not None:
            self.layout = _checked_layout(self.layout, len(samples))
        self.samples, self.rate, self.is_silent = samples, int(self.rate), bool((lowest == highest).all())

    def __sub__(self, other: "Sound") -> "Sound":
        if self.rate != other.rate or self.samples.shape != other.samples.shape:
            raise InputError("one sound can be taken from another only at the same rate, channels and length")
        differences = map(np.subtract, blocks(self.samples), blocks(other.samples))
        return self.with_samples(joined(differences, *self.samples.shape))

    def with_samples(self, samples: Float32[np.ndarray, "channels m"]) -> "Sound":
        """Other samples for the same channels, at the same rate."""
        return Sound(samples, self.rate, self.layout)

    @property
    def duration(self) -> float:
        """In seconds."""
        return self.samples.shape[1] / self.rate

    @cached_property
    def products(self) -> Float64[np.ndarray, "channels channels"]:
        """The inner product of every pair of channels."""
        precise = (part.astype(np.float64) for part in blocks(self.samples))
        return np.sum([part @ part.T for part in precise], 0)

    def mono(self, rate: int) -> Float32[np.ndarray, " n"]:
        """The mean of the live channels at `rate`, each turned to the polarity of the loudest."""
        mixing = None if len(self.samples) == 1 else self._downmix_weights()[None]
        return resampled(self.samples, self.rate, rate, mixing)[0]

    def save(self, path: PathLike) -> None:
        """Write the format that the extension names. Sound that would clip is lowered as a whole."""
        left_out: list[str] = []
        with open_output(path, AUDIO_SUFFIXES) as container:
            _, packets = add_sound(container, path, self.samples, self.rate, layout=self.layout, left_out=left_out)
            for packet in packets:
                container.mux(packet)
        report_left_out(path, left_out)

    def _downmix_weights(self) -> Float32[np.ndarray, " channels"]:
        power = self.products.diagonal()
        loudest = power.argmax()
        live = power >= DEAD_CHANNEL_POWER * power[loudest]
        opposite = self.products[loudest] < OPPOSITE_CORRELATION * np.sqrt(power * power[loudest])
        polarity = np.where(opposite, -1, 1) * live
        return (polarity * polarity[live.argmax()] / live.sum()).astype(np.float32)


def _checked_layout(name: str, channels: int) -> str | None:
    try:
        layout = av.AudioLayout(name)
    except (ValueError, TypeError) as error:
        raise InputError(f"there is no channel layout called {name!r}; FFmpeg's names include 5.1 and quad") from error
    if layout.nb_channels != channels:
        raise InputError(f"the layout {name} has {layout.nb_channels} channels, and the sound has {channels}")
    return layout_name(layout)
