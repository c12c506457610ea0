"""Sound predicted from one of several views of lips: at different lags, or on different faces."""

import math

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float, Int
from pyro.nn import PyroParam
from torch import Tensor

from pyroav.errors import InputError
from pyroav.parts.cues import LIP_CUES, SOUND_CUES
from pyroav.parts.part import Parameter, Prior, Statistics
from pyroav.parts.stream import Stream

_MAP_PRECISION = 160.0  # enough that a silent face cannot learn to fit one sentence
_FRAMES_PER_CHUNK = 256


class Agreement(Stream):
    """A frame holds the sound's cues and each view's lip cues. The discrete variables choose the view that is heard.

        lips_v ~ N(0, I)     sound | v ~ N(lips_v maps_v, I)     maps ~ N(0, 1 / 160)

    Cues are whitened, and lips explain little of any one frame, so the variances are not learned. A subclass says
    which view the variables choose, and turns `by_view` and `view_statistics` into its closed forms.

    Args:
        views: how many sets of lip cues a frame holds.
        shared: whether all views have the same map, as those of one face do.
    """

    maps: Parameter

    def __init__(self, views: int, shared: bool, weight: float) -> None:
        super().__init__(weight)
        self.views, self.shared = views, shared

    def declare(self, states: int) -> None:
        self.maps = PyroParam(0.3 * torch.eye(LIP_CUES, SOUND_CUES).repeat(1 if self.shared else self.views, 1, 1))

    def prior(self, name: str) -> Prior | None:
        if name != "maps" or name in self.priors:
            return super().prior(name)
        return Prior(dist.Normal(torch.zeros_like(self.maps), _MAP_PRECISION**-0.5).to_event(), conjugate=True)

    @staticmethod
    def join(sound: Float[np.ndarray, "frames cues"], lips: Float[np.ndarray, "frames views cues"]) -> Tensor:
        """Cues as this stream's observations."""
        return torch.from_numpy(np.hstack([sound, lips.reshape(len(lips), -1)], dtype=np.float32))

    def split(self, observed: Tensor) -> tuple[Float[Tensor, "frames cues"], Float[Tensor, "frames views cues"]]:
        return observed[:, :SOUND_CUES], observed[:, SOUND_CUES:].unflatten(1, (self.views, LIP_CUES))

    def accept(self, observed: Tensor) -> Tensor:
        if observed.shape[1:] != (width := SOUND_CUES + self.views * LIP_CUES,):
            raise InputError(f"{type(self).__name__} takes [frames, {width}] cues, not {list(observed.shape)}")
        return observed

    def view(self, state: Int[Tensor, "*batch frames"], **variables: Tensor) -> Int[Tensor, "*batch frames"]:
        raise NotImplementedError

    def model(self, observed: Tensor | None, state: Int[Tensor, "*batch frames"], **variables: Tensor) -> Tensor:
        sound, lips = (None, None) if observed is None else self.split(observed)
        anything = dist.Normal(self.maps.new_zeros(self.views, LIP_CUES), 1.0)
        lips = pyro.sample("lips", anything.to_event(2), obs=lips)
        mean = self._predicted(lips)[torch.arange(len(lips), device=lips.device), self.view(state, **variables)]
        sound = pyro.sample("sound", dist.Normal(mean, 1.0).to_event(1), obs=sound)
        return torch.cat([sound, lips.flatten(-2)], -1)

    def by_view(self, observed: Tensor) -> Float[Tensor, "frames views"]:
        """The log density of each frame if each view is the one heard."""
        squares = torch.cat([self._squares(chunk) for chunk in observed.split(_FRAMES_PER_CHUNK)])
        return -0.5 * (squares + observed.shape[1] * math.log(2 * math.pi))

    def view_statistics(self, observed: Tensor, belief: Float[Tensor, "frames views"]) -> Statistics:
        sound, lips = self.split(observed)
        if self.shared:  # few of many lags have any belief
            lips, belief = (part[:, belief.any(0)] for part in (lips, belief))
        weighted = (lips * belief[..., None]).permute(1, 2, 0)
        sums = {"lips_lips": weighted @ lips.transpose(0, 1), "lips_sound": weighted @ sound}
        return {name: value.sum(0, keepdim=True) for name, value in sums.items()} if self.shared else sums

    def update(self, statistics: Statistics) -> None:
        ridge = _MAP_PRECISION * torch.eye(LIP_CUES).to(self.maps)
        self.maps = torch.linalg.solve(statistics["lips_lips"] + ridge, statistics["lips_sound"])

    def _squares(self, observed: Tensor) -> Float[Tensor, "frames views"]:
        sound, lips = self.split(observed)
        errors = (self._predicted(lips) - sound[:, None]).square() @ sound.new_ones(SOUND_CUES)  # quicker than a sum
        return errors + lips.flatten(1).square().sum(1, keepdim=True)

    def _predicted(self, lips: Float[Tensor, "frames views cues"]) -> Float[Tensor, "frames views cues"]:
        return lips.contiguous() @ self.maps[0] if self.shared else torch.einsum("tvl,vls->tvs", lips, self.maps)
