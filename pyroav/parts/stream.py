"""The interface of one observed stream."""

from typing import Any

from jaxtyping import Float, Int
from torch import Tensor

from pyroav.errors import InputError
from pyroav.parts import tracing
from pyroav.parts.part import Part
from pyroav.parts.variables import Variable

# What a stream's guide and closed forms read: its observations, unless it overrides `summarise`.
Summary = Any


class Stream(Part):
    """Something observed on each frame, whose distribution depends on the shared state.

    A stream needs only `declare`, `model` and, if it has latent variables, `guide`. It then trains by gradient, and
    its evidence and estimate come from the Pyro trace. To train by EM it adds

        evidence(summary) -> [frames, states]   E[log model - log guide] for each state
        statistics(summary, belief) -> dict     tensors that add across frames; `belief` is [frames, states]
        update(statistics)                      the M-step, by assigning to the parameters

    A `Variable` attribute is a further discrete variable, known to the whole model by that attribute's name. Its value
    reaches `model`, and its belief `summarise`, as a keyword argument.

    Attributes:
        weight: the factor on this stream's log density; 0 ignores the stream.
        shares: names of other streams' variables that this one depends on too.
        environment: parameters that describe a recording and not its talker. Clean enrolment holds them, and
            `calibrate` sets them for each new recording.
        listening_weight: the weight while enhancing and detecting, when the recording is unlike the enrolment.
        adaptation_passes: iterations of EM on the `environment` that follow `calibrate`.
    """

    listening_weight = 1.0
    adaptation_passes = 0

    shares: tuple[str, ...] = ()
    environment: tuple[str, ...] = ()

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
        self.weight = weight

    @property
    def variables(self) -> tuple[str, ...]:
        """The discrete variables that this stream depends on, besides the state."""
        return (*(name for name, child in self.named_children() if isinstance(child, Variable)), *self.shares)

    @property
    def guide_variables(self) -> tuple[str, ...]:
        """Those of `variables` whose values reach the guide too. It sees the rest only through `summarise`."""
        return ()

    def declare(self, states: int) -> None:
        """Declare the parameters, with values that `model` can simulate from."""

    def observe(self, recording: Any) -> Tensor | None:
        """One row per frame of a `Recording`, NaN where it is missing; None if the recording lacks this stream."""
        raise InputError(f"{type(self).__name__} has no observe(recording) method, so it can be given only arrays")

    def accept(self, observed: Tensor) -> Tensor:
        """Return observations in the form that `model` expects, or raise `InputError`."""
        return observed

    def model(self, observed: Tensor | None, state: Int[Tensor, "*batch frames"], **variables: Tensor) -> Tensor:
        """This stream's Pyro program, inside the plate of frames. It returns the observation, drawn if None."""
        raise NotImplementedError

    def guide(self, summary: Summary, state: Int[Tensor, "*batch frames"], **variables: Tensor) -> None:
        """The posterior of the continuous latent variables given the state, and any `guide_variables`."""

    def summarise(self, observed: Tensor, **beliefs: Float[Tensor, "frames values"]) -> Summary:
        """Work on the observations that depends on no parameter. It is redone only when `beliefs` change."""
        return observed

    def first_evidence(self, name: str, observed: Tensor) -> Float[Tensor, "frames values"] | None:
        """Evidence about one of `variables` before anything is believed; None starts from its prior."""
        return None

    def features(self, observed: Tensor) -> Float[Tensor, "frames features"]:
        """What the default start clusters the frames by."""
        return tracing.as_real(observed).reshape(len(observed), -1)

    def initialise(self, observed: Tensor, belief: Float[Tensor, "frames states"]) -> None:
        """Start the parameters from a rough labelling of the frames: by default with one M-step, if there is one."""
        if self.has_closed_form("update") and not self.variables:
            self.update(self.statistics(self.summarise(observed), belief))

    def predictive(self, states: int, **variables: Tensor) -> tuple[Tensor, Tensor]:
        """Each state's mean and variance of an unseen frame, both [states, ...]; in decibels if it is complex."""
        return tracing.predictive(self, states, variables)

    def calibrate(self, observed: Tensor, belief: Float[Tensor, "frames states"], sample: Tensor | None) -> None:
        """Set the `environment` for a new recording, given what the other streams believe about the state.

        `sample` holds frames of this stream without the talker, if there are any.
        """
