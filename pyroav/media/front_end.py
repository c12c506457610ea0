"""The settings that turn a file into a model's observations."""

from dataclasses import dataclass

from pyroav.errors import InputError


@dataclass(frozen=True)
class FrontEnd:
    """How sound is framed and mouths are cropped. A model file stores the one it was fitted with.

    Args:
        sample_rate: rate in Hz at which the model hears the sound.
        window: samples in an STFT frame; even.
        hop: samples between frames; at most half a window.
        mouth_size: rows and columns of the lip box, in crop pixels.
        margin: crop pixels on every side of the lip box, in which the latent shift moves.
    """

    sample_rate: int = 16_000
    window: int = 1024
    hop: int = 320
    mouth_size: tuple[int, int] = (26, 38)
    margin: int = 7

    def __post_init__(self) -> None:
        if not isinstance(self.mouth_size, tuple | list) or len(self.mouth_size) != 2:
            raise InputError(f"mouth_size must be (rows, columns), not {self.mouth_size!r}")
        object.__setattr__(self, "mouth_size", tuple(self.mouth_size))
        _check_range("sample_rate", self.sample_rate, 1000, 192_000)
        _check_range("window", self.window, 2, 65_536)
        _check_range("hop", self.hop, 1, self.window // 2)
        _check_range("margin", self.margin, 0, 128)
        for side in self.mouth_size:
            _check_range("each side of mouth_size", side, 1, 256)
        if self.window % 2:
            raise InputError(f"window must be even, not {self.window}")

    @property
    def bins(self) -> int:
        """Frequency bins in a frame."""
        return self.window // 2 + 1

    @property
    def crop_size(self) -> tuple[int, int]:
        """Rows and columns of the lip box with its margin."""
        rows, columns = self.mouth_size
        return rows + 2 * self.margin, columns + 2 * self.margin

    @property
    def frame_rate(self) -> float:
        """Frames a second."""
        return self.sample_rate / self.hop


def _check_range(name: str, value: object, low: int, high: int) -> None:
    if type(value) is not int or not low <= value <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high}, not {value!r}")


DEFAULT_FRONT_END = FrontEnd()
