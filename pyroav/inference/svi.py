"""Pyro's SVI on a model's own program and guide, alone or sharing the work with EM."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import pyro
import torch
from pyro.infer import SVI, TraceEnum_ELBO
from pyro.optim import Adam, PyroOptim

from pyroav.errors import InputError
from pyroav.inference import em
from pyroav.inference.bayes import ParameterGuide
from pyroav.inference.guides import GUIDES
from pyroav.parts import Coupled, Frames

_TAIL = 1e-3  # of each discrete posterior, left out of the enumeration


@dataclass(frozen=True)
class Gradients:
    """How gradient steps are taken.

    Attributes:
        batch_size: frames in a minibatch.
        block: frames in each of its unbroken runs. A Markov chain loses one transition at each break.
        learning_rate: Adam's, which falls to zero along a cosine as the passes run out.
        optimiser: any Pyro optimiser, in place of that.
        guide: "closed", "free" or "amortised": where the evidence about the state comes from.
        variational: learn a posterior, not a point, for each parameter with a prior from `set_prior`.
    """

    batch_size: int = 128
    block: int = 16
    learning_rate: float = 0.02
    optimiser: PyroOptim | None = None
    guide: str = "closed"
    variational: bool = False

    def __post_init__(self) -> None:
        if self.guide not in GUIDES:
            raise InputError(f"unknown guide {self.guide!r}; choose from {', '.join(GUIDES)}")
        if self.batch_size < 1 or self.block < 1 or not self.learning_rate > 0:
            raise InputError("batch_size, block and learning_rate must be positive")


class Stepper:
    """Takes passes of SVI over the data, on whichever parameters are not frozen at the time."""

    def __init__(self, model: Coupled, data: Frames, options: Gradients, passes: int) -> None:
        self.model, self.data, self.options = model, data, options
        self.remaining = self.passes = passes
        make_guide = GUIDES[options.guide]
        self.state_guide = make_guide(model, data) if make_guide else None
        self.parameter_guide = ParameterGuide(model) if options.variational else None
        self.optimiser = options.optimiser or Adam({"lr": options.learning_rate, "betas": (0.9, 0.99)})

    def _programs(self, streams: Collection[str]) -> tuple[Callable[[Frames], Any], Callable[[Frames], None]]:
        def program(batch: Frames) -> Any:
            return self.model.model(batch.only(streams))

        def guide(batch: Frames) -> None:
            posterior = self.model.infer(batch)
            self.model.guide(batch.only(streams), self.state_guide(posterior) if self.state_guide else posterior, _TAIL)

        return self.parameter_guide.around(program, guide) if self.parameter_guide else (program, guide)

    def run(self, streams: Collection[str]) -> float:
        """One pass, with only these streams in the ELBO. Returns its mean over the minibatches, per frame."""
        svi = SVI(*self._programs(streams), self.optimiser, TraceEnum_ELBO(max_plate_nesting=1))
        if self.options.optimiser is None:
            rate = self.options.learning_rate * math.sin(math.pi / 2 * self.remaining / self.passes) ** 2
            for optimiser in self.optimiser.optim_objs.values():
                optimiser.param_groups[0]["lr"] = rate
        self.remaining -= 1
        total = 0.0
        with pyro.validation_enabled(False):
            for batch in self.data.batches(self.options.batch_size, self.options.block):
                total -= svi.step(batch) / batch.scale
        if isinstance(self.optimiser, pyro.optim.PyroLRScheduler):
            self.optimiser.step()
        return total / len(self.data)


def svi_passes(stepper: Stepper) -> Iterator[float]:
    """Yield the objective at the start, then the mean minibatch ELBO of each pass."""
    yield em.objective(stepper.model.infer(stepper.data))
    while True:
        yield stepper.run(stepper.data.values)


def hybrid_passes(stepper: Stepper, by_gradient: Collection[str]) -> Iterator[float]:
    """Alternate a closed-form M-step with a pass of SVI on the parameters `by_gradient`."""
    model, data = stepper.model, stepper.data
    closed = [name for name in model.trainable if name not in by_gradient]
    # A learned guide needs every stream's evidence; otherwise streams with nothing to learn add only cost.
    owners = {name.split(".")[0] for name in by_gradient}
    streams = [name for name in data.values if name in owners or stepper.state_guide]
    for posterior in em.expectations(model, data):
        yield em.objective(posterior)
        with model.frozen(by_gradient):
            em.update(model, em.statistics(posterior))
        with model.frozen(closed), torch.enable_grad():
            stepper.run(streams or list(data.values))
