"""How far a talker's lips are ahead of their sound, which one recording cannot tell from an offset.

Only the sum of the two is measured. The lead has a prior, and so the offset has a posterior.
"""

import math
from typing import NamedTuple

from scipy.special import ndtri

from pyroav.parts.lag import STEP_SECONDS
from pyroav.tasks.synchrony.drift import REACH

_IN_SYNC = 0.8  # the prior that a file has no offset at all; any other is uniform within reach
_OFFSET_DENSITY = (1 - _IN_SYNC) / _IN_SYNC / (2000 * REACH * STEP_SECONDS)  # per ms, and relative to that prior


class TalkerLead(NamedTuple):
    """A split normal, in ms: its mode, and its deviations below and above that, which include the measurement's."""

    usual: float = 10.0
    shorter: float = 12.0
    longer: float = 40.0

    def in_sync_probability(self, lag_ms: float) -> float:
        """The posterior that this lag of the sound behind the lips is all lead, and no offset."""
        excess = lag_ms - self.usual
        density = self._peak * math.exp(-0.5 * (excess / (self.longer if excess > 0 else self.shorter)) ** 2)
        return density / (density + _OFFSET_DENSITY)

    @property
    def in_sync_ms(self) -> tuple[float, float]:
        """The readings of `audio_late_ms` between which no offset is likelier than some."""
        deviations = math.sqrt(2 * math.log(self._peak / _OFFSET_DENSITY))
        return -deviations * self.shorter, deviations * self.longer

    def quantile(self, share: float) -> float:
        below = self.shorter / (self.shorter + self.longer)
        if share < below:
            return self.usual + self.shorter * float(ndtri(share / below / 2))
        return self.usual - self.longer * float(ndtri((1 - share) / (1 - below) / 2))

    @property
    def _peak(self) -> float:
        return math.sqrt(2 / math.pi) / (self.shorter + self.longer)
