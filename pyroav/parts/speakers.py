"""A latent speaker: which of several faces has the floor, and whether it is talking."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float, Int
from pyro.nn import PyroParam
from scipy.ndimage import gaussian_filter1d, median_filter
from torch import Tensor

from pyroav.errors import InputError
from pyroav.paging import piecewise
from pyroav.parts.agreement import Agreement
from pyroav.parts.cues import band_levels, between_pictures, lip_cues, lip_pixels, sound_cues
from pyroav.parts.fixed_chains import FixedChain
from pyroav.parts.part import Parameter, Statistics
from pyroav.parts.stream import Stream

# Probabilities for each frame of 20 ms.
_STARTS_OR_STOPS, _HANDS_OVER, _INTERRUPTED = 0.02, 0.004, 0.0005
_WORD_SECONDS = 0.2
_LOUDNESS_SECONDS, _MOTION_SECONDS = 0.04, 0.1
_MOVING_FROM, _LEAST_MOTION = 0.08, 0.002  # of the briskest motion on screen; and in any case
_MOTION_LEAD = 0.15  # seconds: lips move before a phrase is heard, and are almost still in its last sound
_LEAST_VARIANCE = 0.1
_TALKING_MEAN, _TALKING_VARIANCE = 0.6, 0.12


class Turns(FixedChain):
    """Value 2 k + 1 is face k talking, and 2 k is its pause. The floor changes hands mostly in pauses."""

    def __init__(self, faces: int) -> None:
        if faces < 1:
            raise InputError(f"Turns needs at least one face, not {faces}")
        own = torch.tensor([[1 - _STARTS_OR_STOPS, _STARTS_OR_STOPS], [_STARTS_OR_STOPS, 1 - _STARTS_OR_STOPS]])
        other = torch.tensor([[_HANDS_OVER, _INTERRUPTED], [_INTERRUPTED, _INTERRUPTED]]) / max(faces - 1, 1)
        super().__init__(torch.kron(torch.eye(faces), own) + torch.kron(1 - torch.eye(faces), other))
        self.faces = faces


def _check_turns(stream: Stream, faces: int, states: int) -> None:
    if states != 2 * faces:
        raise InputError(f"{type(stream).__name__}({faces}) needs Turns({faces}) as its state, not {states} values")


class Voices(Agreement):
    """The sound follows the lips of the face that has the floor, through that face's own map."""

    def __init__(self, faces: int, weight: float = 0.35) -> None:
        super().__init__(faces, shared=False, weight=weight)
        self.faces = faces

    def declare(self, states: int) -> None:
        _check_turns(self, self.faces, states)
        super().declare(states)

    def observe_faces(self, faces: Sequence[Any]) -> Tensor:
        """From one `Recording` for each face, all with the same sound."""
        lips = [lip_cues(face, _WORD_SECONDS, face.times) for face in faces]
        return self.join(sound_cues(faces[0], _WORD_SECONDS), np.stack(lips, axis=1))

    def view(self, state: Int[Tensor, "*batch frames"], **variables: Tensor) -> Int[Tensor, "*batch frames"]:
        return state // 2

    def evidence(self, observed: Tensor) -> Float[Tensor, "frames states"]:
        return self.by_view(observed).repeat_interleave(2, dim=1)

    def statistics(self, observed: Tensor, belief: Float[Tensor, "frames states"]) -> Statistics:
        return self.view_statistics(observed, belief.unflatten(1, (self.faces, 2)).sum(2))


class Activity(Stream):
    """Loudness, then each face's lip motion, from -1 to 1. Each is Gaussian given its role in the state.

    The five roles are the sound in a pause and in speech, pausing lips that have the floor, lips that do not have it,
    and talking lips. The last is not learned, or a still face would come to talk whenever a voice is heard.
    """

    mean: Parameter
    variance: Parameter

    def __init__(self, faces: int, weight: float = 0.1) -> None:
        super().__init__(weight)
        self.faces = faces

    def declare(self, states: int) -> None:
        _check_turns(self, self.faces, states)
        self.mean = PyroParam(torch.tensor([-0.6, 0.4, -0.2, 0.1]))
        self.variance = PyroParam(torch.tensor([0.3, 0.3, 0.3, 0.5]), dist.constraints.positive)
        self.set_floor("variance", _LEAST_VARIANCE)
        state = torch.arange(states)[:, None]
        roles = torch.cat([state % 2, (2 + 2 * (state % 2)).where(state // 2 == torch.arange(self.faces), 3)], dim=1)
        self.register_buffer("roles", roles, persistent=False)

    def observe_faces(self, faces: Sequence[Any]) -> Tensor:
        """From one `Recording` for each face, all with the same sound. An unseen face counts as still."""
        rate = faces[0].front_end.frame_rate
        level = gaussian_filter1d(band_levels(faces[0]).mean(1), _LOUDNESS_SECONDS * rate)
        loudness = np.tanh((level - level.mean()) / (level.std() + 1e-3))
        return torch.from_numpy(np.column_stack([loudness, relative_motion(faces)]))

    def accept(self, observed: Tensor) -> Tensor:
        if observed.shape[1:] != (1 + self.faces,):
            raise InputError(f"Activity takes [frames, {1 + self.faces}] values, not {list(observed.shape)}")
        return observed

    def model(self, observed: Tensor | None, state: Int[Tensor, "*batch frames"], **variables: Tensor) -> Tensor:
        return pyro.sample("observed", self._given(self.roles[state]), obs=observed)

    def evidence(self, observed: Tensor) -> Float[Tensor, "frames states"]:
        return self._given(self.roles).log_prob(observed[:, None])

    def statistics(self, observed: Tensor, belief: Float[Tensor, "frames states"]) -> Statistics:
        plays = torch.nn.functional.one_hot(self.roles, len(self.mean) + 1)[..., :-1].to(belief)
        powers = {"counts": torch.ones_like(observed), "sums": observed, "squares": observed**2}
        return {name: torch.einsum("sc,scr->r", belief.T @ value, plays) for name, value in powers.items()}

    def update(self, statistics: Statistics) -> None:
        counts, sums = statistics["counts"], statistics["sums"]
        self.mean = torch.where(counts > 0, sums / counts, self.mean)
        squares = statistics["squares"] - 2 * self.mean * sums + counts * self.mean**2
        self.variance = torch.where(counts > 0, squares / counts, self.variance)

    def initialise(self, observed: Tensor, belief: Float[Tensor, "frames states"]) -> None:
        """Keep the declared start, which is what makes the odd states mean talking."""

    def _given(self, roles: Tensor) -> dist.TorchDistribution:
        mean = torch.nn.functional.pad(self.mean, (0, 1), value=_TALKING_MEAN)
        variance = torch.nn.functional.pad(self.variance, (0, 1), value=_TALKING_VARIANCE)
        return dist.Normal(mean[roles], variance[roles].sqrt()).to_event(1)


def relative_motion(faces: Sequence[Any]) -> Float[np.ndarray, "frames faces"]:
    """From -1 for a mouth that is still or unseen, to 1 for one that moves as briskly as any on screen."""
    width = _MOTION_SECONDS * faces[0].front_end.frame_rate
    motion = gaussian_filter1d(np.hstack([_motion(face) for face in faces]), width, axis=0)
    threshold = max(_MOVING_FROM * np.quantile(motion.max(1), 0.9), _LEAST_MOTION)
    return (motion - threshold) / (motion + threshold)


def _motion(face: Any) -> Float[np.ndarray, "frames 1"]:
    """The mean square change of the lips over 40 ms or one picture. The median takes out cuts."""
    if not face.mouths.found.any():
        return np.zeros((face.frames, 1))
    gap = max(round(0.04 / face.mouths.interval), 1)

    def changes(pixels: Tensor) -> Tensor:
        return (pixels - pixels[(torch.arange(len(pixels)) - gap).clamp_min(0)]).square().mean(1)

    change = piecewise(changes, lip_pixels(face), context=gap).numpy()
    return between_pictures(face.mouths, median_filter(change, 2 * gap + 1)[:, None], face.times - _MOTION_LEAD)
