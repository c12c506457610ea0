"""The stage between a recording and the model's audio stream."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np
from jaxtyping import Complex, Float
from torch import Tensor

from pyroav.distributions import power
from pyroav.enhancer.filterbank import FRONT_END, HERTZ_PER_BIN, Filterbank, fine
from pyroav.errors import InputError
from pyroav.media import Recording
from pyroav.paging import piecewise


class BandFeatures:
    """The sound's amplitude in triangular bands. A replacement needs `centres` and `__call__`.

    Args:
        centres: of the bands, rising, in Hz. By default the network's 128.
    """

    def __init__(self, centres: Sequence[float] | Float[np.ndarray, " bands"] | None = None) -> None:
        self.centres = np.array(fine().centres if centres is None else centres, float)
        spacing = np.diff(self.centres.ravel())
        in_range = self.centres.ndim == 1 and len(spacing) and 0 <= self.centres[0] <= self.centres[-1] <= 8000
        if not (in_range and spacing.min() >= 0.999 * HERTZ_PER_BIN):
            raise InputError(f"band centres must rise from 0 to 8000 Hz, at least {HERTZ_PER_BIN:g} Hz apart")

    @cached_property
    def _pool(self) -> Float[Tensor, "bins bands"]:
        return Filterbank.at(self.centres, np.arange(FRONT_END.bins) * HERTZ_PER_BIN).pool

    def __call__(self, recording: Recording) -> Complex[Tensor, "frames bands"]:
        """Complex, as `Speech` takes it. Its evidence depends on power alone, so the phase is left at zero."""
        return piecewise(lambda rows: (power(rows) @ self._pool).sqrt().to(rows), cast(Tensor, recording.spectrum))
