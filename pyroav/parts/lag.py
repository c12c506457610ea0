"""A latent lag of the sound behind the lips: a recording's fixed offset, plus the lips' own short lead."""

from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyroav.errors import InputError
from pyroav.parts.agreement import Agreement
from pyroav.parts.cues import between_pictures, picture_cues, sound_cues
from pyroav.parts.part import Statistics
from pyroav.parts.variables import Uniform

STEP_SECONDS = 0.02
_SYLLABLE_SECONDS = 0.08  # slower changes, such as sentences and pauses, say little about timing
_LEADS = {-1: 0.15, 0: 0.35, 1: 0.35, 2: 0.15}  # steps, and their probabilities


class SyllableCues(NamedTuple):
    """A recording's cues, which stay the same when its mouths are retimed."""

    sound: Float[np.ndarray, "frames cues"]
    lips: Float[np.ndarray, "found_frames cues"]


def syllable_cues(recording: Any) -> SyllableCues:
    return SyllableCues(sound_cues(recording, _SYLLABLE_SECONDS), picture_cues(recording, _SYLLABLE_SECONDS))


class Lead(Uniform):
    """How far the lips are ahead of the sound on each frame: from -20 to 40 ms, and 10 ms on average.

    The prior is fixed, because one recording cannot tell a longer mean lead from a later offset.
    """

    def __init__(self) -> None:
        super().__init__(len(_LEADS))
        self.logits.copy_(torch.tensor(list(_LEADS.values())).log())

    @property
    def seconds(self) -> Float[np.ndarray, " leads"]:
        return STEP_SECONDS * np.array(list(_LEADS))

    @property
    def mean_seconds(self) -> float:
        return float(self.seconds @ list(_LEADS.values()))


class Lag(Agreement):
    """The sound follows the lips of `offset + lead` earlier. The model's state is the offset:

        Coupled(Constant(101), lag=Lag(reach=50))

    Args:
        reach: the largest offset either way, in steps of 20 ms. The state needs 2 * reach + 1 values.
        weight: under 1, because neighbouring frames are not independent.
    """

    def __init__(self, reach: int = 50, weight: float = 0.3) -> None:
        super().__init__(2 * reach + len(_LEADS), shared=True, weight=weight)
        self.reach, self.lead = reach, Lead()

    @property
    def offsets(self) -> Float[np.ndarray, " states"]:
        """The seconds by which the sound is late in each state."""
        return STEP_SECONDS * np.arange(-self.reach, self.reach + 1)

    @property
    def lags(self) -> Float[np.ndarray, " views"]:
        """The seconds by which each view of the lips is earlier than its frame."""
        return self.offsets[0] + self.lead.seconds[0] + STEP_SECONDS * np.arange(self.views)

    def declare(self, states: int) -> None:
        if states != len(self.offsets):
            raise InputError(f"Lag(reach={self.reach}) needs a state of {len(self.offsets)} values, not {states}")
        super().declare(states)

    def observe(self, recording: Any) -> Tensor | None:
        if recording.sound is None or recording.mouths is None:
            return None
        return self.at_every_lag(syllable_cues(recording), recording.mouths, recording.times, slice(None))

    def at_every_lag(
        self, cues: SyllableCues, mouths: Any, times: Float[np.ndarray, " frames"], frames: np.ndarray | slice
    ) -> Tensor:
        """The observations on some of the sound's frames."""
        # Neighbouring frames look at the same moments, so each moment is interpolated once.
        moments, place = np.unique((times[frames, None] - self.lags).round(6), return_inverse=True)
        lips = between_pictures(mouths, cues.lips, moments).take(place.reshape(-1, self.views), 0)
        return self.join(cues.sound[frames], lips)

    def view(self, state: Int[Tensor, "*batch frames"], **variables: Tensor) -> Int[Tensor, "*batch frames"]:
        return state + variables["lead"]

    def summarise(self, observed: Tensor, **beliefs: Float[Tensor, "frames leads"]) -> tuple[Tensor, Tensor]:
        return observed, beliefs["lead"]

    def evidence(self, summary: tuple[Tensor, Tensor]) -> Float[Tensor, "frames states"]:
        observed, lead = summary
        return (self._by_offset_and_lead(observed) * lead[:, None]).sum(2)

    def evidence_for(self, name: str, observed: Tensor, summary: Any, belief: Tensor) -> Float[Tensor, "frames leads"]:
        return (self._by_offset_and_lead(observed) * belief[..., None]).sum(1)

    def statistics(self, summary: tuple[Tensor, Tensor], belief: Float[Tensor, "frames states"]) -> Statistics:
        observed, lead = summary
        by_view = belief.new_zeros(len(belief), self.views)
        for step in range(self.lead.size):
            by_view[:, step : step + belief.shape[1]] += belief * lead[:, step, None]
        return self.view_statistics(observed, by_view)

    def explained(self, sound: Tensor, lips: Tensor) -> Float[Tensor, " views"]:
        """The share of the sound's variance that each view would explain with a map of its own."""
        covariances = (sound.T @ lips.flatten(1) / len(sound)).unflatten(1, lips.shape[1:])
        return covariances.square().sum(2).mean(0)

    def initialise(self, observed: Tensor, belief: Float[Tensor, "frames states"]) -> None:
        """Learn the map at the lag that explains most. EM keeps to the peak on which it starts."""
        best = torch.nn.functional.one_hot(self.explained(*self.split(observed)).argmax(), self.views)
        self.update(self.view_statistics(observed, self.weight * best.to(observed).expand(len(observed), -1)))

    def _by_offset_and_lead(self, observed: Tensor) -> Float[Tensor, "frames states leads"]:
        return self.by_view(observed).unfold(1, self.lead.size, 1)
