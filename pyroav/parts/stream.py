"""The interface of one observed stream."""

from collections.abc import Mapping
from typing import Any, Self

from jaxtyping import Float, Int
from torch import Tensor

from pyroav.errors import InputError
from pyroav.parts import programs, tracing
from pyroav.parts.analysis import Analysis
from pyroav.parts.gaussians import Moments
from pyroav.parts.part import Part, Statistics, Value
from pyroav.parts.variables import Variable

# What a stream's guide and closed forms read: its observations, unless it overrides `summarise`.
Summary = Any


class Stream(Part):
    """Something observed on each frame, whose distribution depends on the shared state.

    A stream needs only `declare` and `model`. If that observes a standard family, its closed forms are derived. If
    not, it trains by gradient, with an automatic guide for any latent site that `guide` leaves out. A closed form that
    is written by hand always wins:

        evidence(summary) -> [frames, states]   E[log model - log guide] for each state
        statistics(summary, belief) -> dict     tensors that add across frames; `belief` is [frames, states]
        update(statistics)                      the M-step, by assigning to the parameters

    A `Variable` attribute is a further variable, discrete or Gaussian, known to the whole model by that attribute's
    name. Its value reaches `model`, and its belief `summarise`, as a keyword argument.

    Attributes:
        weight: the factor on this stream's log density; 0 ignores the stream.
        shares: names of other streams' variables that this one depends on too.
        environment: parameters that describe a recording and not its talker. Clean enrolment holds them, and
            `calibrate` sets them for each new recording.
        listening_weight: the weight while enhancing and detecting, when the recording is unlike the enrolment.
        adaptation_passes: iterations on the `environment` and on `PerFrame` inputs that follow `calibrate`: of EM, or
            of ten gradient steps where there is no closed form.
        follows: the output of the state that it depends on; None for the whole state.
    """

    listening_weight = 1.0
    adaptation_passes = 0

    shares: tuple[str, ...] = ()
    environment: tuple[str, ...] = ()
    follows: str | None = None
    program_analysis = Analysis()

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
        self.weight = weight

    def on(self, output: str) -> Self:
        """Depend on one chain of a `Factorial` state, which this stream then takes for the whole state."""
        self.follows = output
        return self

    @property
    def variables(self) -> tuple[str, ...]:
        """The variables that this stream depends on, besides the state."""
        return (*(name for name, child in self._modules.items() if isinstance(child, Variable)), *self.shares)

    @property
    def guide_variables(self) -> tuple[str, ...]:
        """Those of `variables` whose values reach the guide too. It sees the rest only through `summarise`."""
        return ()

    def declare(self, states: int) -> None:
        """Declare the parameters, with values that `model` can simulate from."""

    def observe(self, recording: Any) -> Any:
        """One row per frame of a `Recording`, NaN where it is missing; None if the recording lacks this stream.

        With `Given` inputs it may be a dict, which holds those by name and the rows as "observed".
        """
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
        return programs.as_real(observed).reshape(len(observed), -1)

    def initialise(self, observed: Tensor, belief: Float[Tensor, "frames states"]) -> None:
        """Start the parameters from a rough labelling of the frames: by default with one M-step, if there is one."""
        if not self.variables and not self.inputs:
            self.step_from(observed, {"state": belief})

    def predictive(self, states: int, **variables: Tensor) -> tuple[Tensor, Tensor]:
        """Each state's mean and variance of an unseen frame, both [states, ...]; in decibels if it is complex."""
        return tracing.predictive(self, states, variables)

    def calibrate(self, observed: Tensor, belief: Float[Tensor, "frames states"], sample: Tensor | None) -> None:
        """Set the `environment` for a new recording, given what the other streams believe about the state.

        `sample` holds frames of this stream without the talker, if there are any.
        """

    # Engines call a stream through the methods below, which choose between written and derived forms.

    @property
    def is_built_in(self) -> bool:
        return type(self).__module__.startswith("pyroav.")

    def has_closed_form(self, method: str) -> bool:
        return self.wrote(method) or (
            self.program_analysis.derived is not None and method in self.program_analysis.derived.methods
        )

    def solves(self, parameter: Value) -> bool:
        if self.wrote("update") or self.program_analysis.derived is None:
            return super().solves(parameter)
        return any(
            self.named_values()[name].stored is parameter.stored for name in self.program_analysis.derived.solved
        )

    def summary_of(self, observed: Tensor, known: Mapping[str, Any]) -> Summary:
        beliefs = {name: known[name] for name in self.variables}
        return self.summarise(observed, **beliefs, **self.inputs_for("summarise", known))

    def closed_form(self, method: str, observed: Tensor, summary: Summary, known: Mapping[str, Any], *more: Any) -> Any:
        """Call `evidence`, `statistics`, `estimate` or `sources`."""
        if not self.wrote("update" if method == "statistics" else method):
            return getattr(self.program_analysis.derived, method)(self, observed, known, *more)
        more = (known["state"],) if method in ("estimate", "sources") else more
        return getattr(self, method)(summary, *more, **self.inputs_for(method, known))

    def maximise(self, statistics: Statistics) -> None:
        """The M-step."""
        if self.wrote("update") or self.program_analysis.derived is None:
            self.update(statistics)
        else:
            self.program_analysis.derived.update(self, statistics)

    def step_from(self, observed: Tensor, known: Mapping[str, Any]) -> None:
        if self.program_analysis.derived:
            self.program_analysis.derived.set_floors(self, observed, known)
        if self.has_closed_form("update"):
            summary = self.summary_of(observed, known)
            self.maximise(self.closed_form("statistics", observed, summary, known, known["state"]))

    def begin_from(self, observed: Tensor, known: Mapping[str, Any]) -> None:
        """`initialise`, then an M-step if the default one could take none without the inputs and variables."""
        self.initialise(observed, known["state"], **self.inputs_for("initialise", known))
        usable = all(isinstance(known.get(name), Moments) for name in self.variables)
        if (self.variables or self.inputs) and usable and type(self).initialise is Stream.initialise:
            self.step_from(observed, known)
