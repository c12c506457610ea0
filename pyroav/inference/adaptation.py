"""Fitting a model to one recording: its `environment`, and any parameters that have a value on each frame."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import cast

import pyro
import torch
from pyro.infer import TraceEnum_ELBO
from torch import Tensor
from torch.distributions import transform_to

from pyroav.errors import InputError
from pyroav.inference import em
from pyroav.inference.corpus import Corpus
from pyroav.inference.passes import Position, em_passes
from pyroav.inference.survey import Survey
from pyroav.inference.svi import step_scale
from pyroav.parts import Coupled, Frames, Posterior
from pyroav.parts.inputs import PerFrame

STEPS_PER_PASS = 10
_LEARNING_RATE = 0.2


def per_frame(model: Coupled, data: Frames) -> dict[str, PerFrame]:
    """By their names in `data.inputs`."""
    parts = model.parts(name for name in data.values if model.streams[name].weight > 0).items()
    return {f"{n}.{key}": one for n, part in parts for key, one in part.inputs.items() if isinstance(one, PerFrame)}


def adapt(model: Coupled, data: Frames, passes: int, environment: bool = True) -> Posterior:
    """Learn a model's `environment` alone, in place. Returns the posterior under the result.

    A pass is an iteration of EM, with ten gradient steps for what has no closed form. `PerFrame` parameters learn by
    those too, and their values are in the posterior's `data.inputs`.

    Args:
        environment: False holds it too, which leaves only those.
    """
    data = model.frames(data)
    inputs = (one for part in model.parts().values() for one in part.inputs.values())
    if passes and not model.environment and not any(isinstance(one, PerFrame) for one in inputs):
        raise InputError("adaptation_passes has nothing to adapt: no stream has an environment or a PerFrame input")
    with model.frozen(set(model.trainable) - set(model.environment if environment else ())):
        by_gradient = em.without_closed_form(model, data)
        if passes and (by_gradient or per_frame(model, data)):
            return _by_gradient(model, data, passes, by_gradient)
        corpus = Corpus(model, data, whole=True)
        steps = em_passes(at := Position(corpus, Survey.fresh(corpus)))
        for _ in range(passes):
            next(steps)
        return cast(Posterior, cast(Survey, at.survey).posterior)


class _Steps:
    """Adam on the whole recording at once. Each step draws the discrete variables, so it costs one state a frame."""

    def __init__(self, model: Coupled, data: Frames, names: Collection[str], steps: int) -> None:
        self.model, self.data, named = model, data, model.named_values()
        self.constrain = {name: transform_to(one.constraint) for name, one in per_frame(model, data).items()}
        self.tables = {name: to.inv(data.inputs[name]).clone().requires_grad_() for name, to in self.constrain.items()}
        groups = [{"params": [named[name].stored], "lr": _LEARNING_RATE * step_scale(named[name])} for name in names]
        self.optimiser = torch.optim.Adam(
            groups + [{"params": [table]} for table in self.tables.values()], _LEARNING_RATE
        )
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.optimiser, lambda n: math.cos(math.pi / 2 * n / steps))
        owners = {name.partition(".")[0] for name in (*names, *self.tables)}
        self.streams = [name for name in data.values if name in owners]

    def frames(self) -> Frames:
        learned = {name: self.constrain[name](table) for name, table in self.tables.items()}
        return replace(self.data, inputs=self.data.inputs | learned)

    @torch.enable_grad()
    def take(self, believed: Posterior) -> None:
        data, nowhere = self.frames().only(self.streams), torch.zeros_like(self.data.index, dtype=torch.bool)
        drawn = {name: belief.drawn_unless(nowhere) for name, belief in believed.discrete.items()}
        posterior = Posterior(self.model, data, believed.beliefs | drawn, {})
        for name in data.values:
            posterior.summarise(name)
        with pyro.validation_enabled(False):
            estimator = TraceEnum_ELBO(max_plate_nesting=1)
            loss: Tensor = estimator.differentiable_loss(self.model.model, self.model.guide, data, posterior, 1e-6)
        if not loss.isfinite():
            raise FloatingPointError(f"the bound is {-loss.item()} while adapting to the recording")
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.schedule.step()


@torch.no_grad()
def _by_gradient(model: Coupled, data: Frames, passes: int, names: Collection[str]) -> Posterior:
    steps, posterior = _Steps(model, data, names, passes * STEPS_PER_PASS), model.infer(data)
    for _ in range(passes):
        with model.frozen(names):
            em.update(model, em.statistics(posterior))
        with model.frozen(set(model.trainable) - set(names)):
            for _ in range(STEPS_PER_PASS):
                steps.take(posterior)
        posterior = Posterior(model, steps.frames(), posterior.beliefs, {})
        for name in data.values:
            posterior.summarise(name)
        posterior = posterior.refined()
    return posterior
