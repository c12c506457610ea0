"""Pyro's SVI on a model's own program and guide."""

import math
from dataclasses import dataclass
from typing import Any

import pyro
import torch
from pyro.infer import SVI, TraceEnum_ELBO
from pyro.optim import PyroOptim

from pyroav.errors import InputError
from pyroav.inference.annealing import heated
from pyroav.inference.bayes import ParameterGuide
from pyroav.inference.corpus import Corpus
from pyroav.inference.guides import GUIDES
from pyroav.inference.survey import Survey
from pyroav.parts import Coupled, Frames
from pyroav.parts.part import Value, register_with_pyro

_TAIL = 1e-3  # of each discrete posterior, left out of the enumeration
_WARM_UP_PASSES = 5
_RELATIVE_STEP = 0.5
_SMALLEST_SIZE = 0.05  # or a parameter that starts at zero could never move


@dataclass(frozen=True)
class Gradients:
    """How gradient steps are taken.

    Attributes:
        batch_size: frames in a minibatch.
        block: frames in each of its unbroken runs. A Markov chain loses one transition at each break.
        learning_rate: Adam's, reached over five passes. It then falls to zero along a cosine as the passes run out.
        optimiser: any Pyro optimiser, in place of that.
        guide: "closed", "free" or "amortised": where the evidence about the state comes from.
        variational: learn a posterior, not a point, for each parameter with a prior from `set_prior`. By default
            it does if the model has a `PyroSample`.
    """

    batch_size: int = 128
    block: int = 16
    learning_rate: float = 0.1
    optimiser: PyroOptim | None = None
    guide: str = "closed"
    variational: bool | None = None

    def __post_init__(self) -> None:
        if self.guide not in GUIDES:
            raise InputError(f"unknown guide {self.guide!r}; choose from {', '.join(GUIDES)}")
        if self.batch_size < 1 or self.block < 1 or not self.learning_rate > 0:
            raise InputError("batch_size, block and learning_rate must be positive")


def step_scale(parameter: Value) -> float:
    """Makes steps relative to a parameter's size, as they already are for one that is kept as a logarithm."""
    size = max(float(parameter.stored.detach().square().mean().sqrt()), _SMALLEST_SIZE)
    return _RELATIVE_STEP * size if parameter.unbounded else 1.0


def _default_optimiser(model: Coupled, learning_rate: float, passes: int) -> PyroOptim:
    scales: dict[torch.Tensor, float] = {one.stored: step_scale(one) for one in model.named_values().values()}

    def settings(name: str) -> dict[str, Any]:
        stored = dict(pyro.get_param_store().named_parameters())[name]
        return {"lr": learning_rate * scales.get(stored, 1), "betas": (0.9, 0.99)}

    def schedule(done: int) -> float:
        # Adam's first steps are full-sized whatever the gradient, which would wreck a good start.
        return min(1, (done + 1) / _WARM_UP_PASSES) * math.cos(math.pi / 2 * done / max(passes, 1)) ** 2

    return pyro.optim.PyroLRScheduler(
        torch.optim.lr_scheduler.LambdaLR,
        {"optimizer": torch.optim.Adam, "optim_args": settings, "lr_lambda": schedule},
    )


class Stepper:
    """Takes passes of SVI over the data, on whichever parameters are not frozen at the time."""

    def __init__(self, corpus: Corpus, options: Gradients, passes: int) -> None:
        self.corpus, self.options, model = corpus, options, corpus.model
        make_guide = GUIDES[options.guide]
        self.state_guide = make_guide(corpus) if make_guide else None
        has_latents = any(one.is_latent and one.stored.requires_grad for one in model.named_values().values())
        variational = has_latents if options.variational is None else options.variational
        self.parameter_guide = ParameterGuide(model) if variational else None
        self.optimiser = options.optimiser or _default_optimiser(model, options.learning_rate, passes)

    def run(self, believed: Survey | None = None, heat: float = 0.0) -> float:
        """One pass. Returns the mean ELBO of its minibatches, per frame.

        Args:
            believed: an E-step to take the discrete beliefs from. Streams with nothing to learn are then left out.
            heat: how far to anneal the guide.
        """
        model, streams = self.corpus.model, self.corpus.seen
        learning = [name for name in streams if any(p.requires_grad for p in model.streams[name].parameters())]
        needed = learning if believed and not self.state_guide else None

        # A minibatch holds too little of a clip or talker to infer what all their frames share.
        spans = not believed and any(part.spans_clips for part in model.variables(streams).values())
        whole = Survey.fresh(self.corpus) if spans else None

        def guide(batch: Frames) -> None:
            posterior = (
                believed.about(batch) if believed else whole.about(batch).refined(0) if whole else model.infer(batch)
            )
            posterior = heated(posterior, heat)
            model.guide(batch, self.state_guide(posterior) if self.state_guide else posterior, _TAIL)

        program, guiding = (
            self.parameter_guide.around(model.model, guide) if self.parameter_guide else (model.model, guide)
        )
        svi, total = SVI(program, guiding, self.optimiser, TraceEnum_ELBO(max_plate_nesting=1)), 0.0
        with pyro.validation_enabled(False):
            for batch in self.corpus.batches(self.options.batch_size, self.options.block, needed):
                total -= svi.step(batch) / batch.scale
        if isinstance(self.optimiser, pyro.optim.PyroLRScheduler):
            plateau = self.optimiser.pt_scheduler_constructor is torch.optim.lr_scheduler.ReduceLROnPlateau
            self.optimiser.step(*[-total] if plateau else [])
        return total / self.corpus.frames

    @property
    def _modules(self) -> dict[str, torch.nn.Module]:
        modules = {"model": self.corpus.model, "state": self.state_guide, "parameters": self.parameter_guide}
        return {role: module for role, module in modules.items() if module is not None}

    def _pyro_names(self) -> dict[str, str]:
        """Pyro's names for the parameters, which differ from run to run, by names that do not."""
        names: dict[str, str] = {}
        for role, module in self._modules.items():
            register_with_pyro(module)
            trainable = ((name, stored) for name, stored in module.named_parameters() if stored.requires_grad)
            names |= {f"{role}.{name}": str(pyro.get_param_store().param_name(stored)) for name, stored in trainable}
        return names

    def state_dict(self) -> dict[str, Any]:
        """The guides' parameters, and the optimiser's state."""
        held = self.optimiser.get_state()
        return {
            "guides": {role: module.state_dict() for role, module in self._modules.items() if role != "model"},
            "optimiser": {own: held[name] for own, name in self._pyro_names().items() if name in held},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for role, tensors in state["guides"].items():
            self._modules[role].load_state_dict(tensors)
        names = self._pyro_names()
        self.optimiser.set_state({names[own]: held for own, held in state["optimiser"].items()})
