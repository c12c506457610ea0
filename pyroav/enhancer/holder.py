"""What every way of enhancing has in common: it holds a model, and knows how to show it recordings."""

import copy
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from jaxtyping import Float
from torch import Tensor

from pyroav.enhancer.recipe import Recipe, Request
from pyroav.enhancer.result import Recovery
from pyroav.errors import InputError
from pyroav.inference import Fit
from pyroav.media import Recording
from pyroav.parts import Coupled, Frames, Posterior
from pyroav.parts.clips import each_clip
from pyroav.parts.inputs import Given


def sees_more_than_sound(model: Coupled) -> bool:
    """An input that is given may come from the picture too."""
    inputs = (one for part in model.parts().values() for one in part.inputs.values())
    return set(model.streams) != {"audio"} or any(isinstance(one, Given) for one in inputs)


class Holder(ABC):
    """Tasks ask a holder what it can do, and never what class it is.

    Attributes:
        coupled: the model.
        animator: a stage that predicts lips from sound better than the model's states do, if there is one.
        filters_by_state: whether the mask is the model's own, and so follows from the state posterior alone.
        learns_from_mixture: whether it can enhance before it is fitted.
    """

    coupled: Coupled
    animator: Any = None
    filters_by_state = True
    learns_from_mixture = False

    @property
    def separates_voices(self) -> bool:
        """Whether it has the stages that follow a conversation."""
        return False

    @abstractmethod
    def observe(self, recording: Recording) -> dict[str, Tensor | None]:
        """What each of the model's streams makes of a recording."""

    def observe_picture(self, recording: Recording) -> dict[str, Tensor | None]:
        """The observations of the streams that say, from the picture, what the state is."""
        return self.observe(recording.with_sound(None))

    @abstractmethod
    def frequencies(self, columns: int) -> Float[np.ndarray, " columns"]:
        """The hertz of each of the audio stream's columns."""

    @abstractmethod
    def enrol(self, clips: Any, **options: Any) -> Fit:
        """Learn from recordings or arrays. The options are those of `pyroav.inference.fit`."""

    @abstractmethod
    def recover(self, recording: Recording, request: Request) -> Recovery:
        """The mask that leaves the talker, and the decisions behind it. It draws from torch's generator."""

    @property
    @abstractmethod
    def watches(self) -> bool:
        """Whether anything looks at the picture."""

    @abstractmethod
    def honours(self) -> dict[str, bool]:
        """For a recipe's `rounds` and `steps`, whether there is a stage that they would apply to."""

    def require(self, recipe: Recipe) -> None:
        for name, applies in self.honours().items():
            if getattr(recipe, name) and not applies:
                raise InputError(f"the recipe's {name} needs the pretrained mask network; see pyroav.Enhancer")

    def frames(self, clips: Any) -> Frames:
        """`Coupled.frames`, with recordings observed through the stages."""
        if isinstance(clips, Frames):
            return self.coupled.frames(clips)
        return self.coupled.frames(
            self.observe(copy.copy(c)) if isinstance(c, Recording) else c for c in each_clip(clips)
        )

    def training_frames(self, clips: Any) -> Frames:
        """`frames`, for an engine to fit the model to directly. Any stages learn from the clips first."""
        return self.frames(clips)

    @abstractmethod
    def holding(self, coupled: Coupled) -> Any:
        """Another model of the same shape, with these stages around it."""

    def infer(self, data: Any, sweeps: int = 1) -> Posterior:
        """`Coupled.infer`, with recordings observed through the stages."""
        return self.coupled.infer(self.frames(data), sweeps)
