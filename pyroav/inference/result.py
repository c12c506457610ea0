"""What every engine returns."""

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from pyroav.inference import leave_one_out
from pyroav.inference.survey import Census
from pyroav.parts import Coupled, Posterior


class Step(NamedTuple):
    """The objective in nats per frame, after so many passes and seconds."""

    passes: int  # over the data
    seconds: float
    bound: float  # nats per frame, with the log prior of any parameter that has one


@dataclass(repr=False)
class Fit:
    """A fitted model with the record of its fit.

    Attributes:
        posterior: beliefs about the training frames under the final parameters; if they are many, about a sample.
        census: counts over all the training frames.
        history: the objective at the start and after each pass. SVI's is its mean minibatch ELBO, except at the ends.
            After a `search`, it starts where that ended.
        search: the passes of annealing, split-and-merge and restarts, in which the objective may fall. EM's are on
            a sample if the frames are many.
        converged: whether the fit stopped because the objective had settled; None for engines that run a schedule.
        draws: posterior draws of parameters, [chains, draws, ...], from variational Bayes or NUTS.
        held: parameters that this fit held still, besides those frozen in the model.
        sample_stats: the record of NUTS's transitions, [chains, draws], under ArviZ's names.
        why_no_loo: why `az.loo` would mislead about this fit. If it is empty, `to_arviz` exports a log likelihood.
    """

    model: Coupled
    method: str
    posterior: Posterior
    census: Census
    history: list[Step]
    converged: bool | None
    draws: dict[str, Tensor] = field(default_factory=dict)
    held: Sequence[str] = ()
    sample_stats: dict[str, Tensor] = field(default_factory=dict)
    search: list[Step] = field(default_factory=list)
    why_no_loo: list[str] = field(init=False)

    def __post_init__(self) -> None:
        """Judged now, since freezing a parameter later would not undo what it learned."""
        self.why_no_loo = leave_one_out.obstacles(self.posterior, self.draws, self.held, self.census.frames)
        if not self.why_no_loo and self.method != "nuts":
            self.why_no_loo = leave_one_out.unsettled(self.posterior, self.draws)

    @property
    def bound(self) -> float:
        """The final objective, in nats per frame."""
        return self.history[-1].bound

    @property
    def seconds(self) -> float:
        """How long the fit took."""
        return self.history[-1].seconds

    @property
    def dead_states(self) -> list[int]:
        """States that explain one frame or none."""
        return self.census.dead_states

    @property
    def floors_hit(self) -> dict[str, int]:
        """How many elements of each parameter rest on their floor."""
        counts = {name: int(parameter.at_floor.sum()) for name, parameter in self.model.named_values().items()}
        return {name: count for name, count in counts.items() if count}

    def to_arviz(self, draws: int | None = None, seed: int = 0, *, data: bool = True) -> Any:
        """Posterior and predictive draws and the data, with a pointwise log likelihood unless `why_no_loo` objects.

        Args:
            draws: the most predictive draws in a chain, and the chain's length if no parameter has draws. By default
                20 or, with a log likelihood, one for every posterior draw, as `az.loo_pit` needs.
            data: False leaves out the observations, the predictions and the continuous latent variables.

        Returns:
            An `InferenceData` under ArviZ 0.23, and a `DataTree` under 1.x.

        Raises:
            InputError: if `draws` is less than 1.
        """
        from pyroav.inference.export import to_arviz  # ArviZ takes seconds to import

        return to_arviz(self, draws, seed, data)

    def _rows(self) -> dict[str, str]:
        data, state, last = self.census, self.model.state, self.history[-1]
        streams = ", ".join(f"{name} ({type(stream).__name__})" for name, stream in self.model.streams.items())
        ending = {True: ", converged", False: ", not converged", None: ""}[self.converged]
        passes = f"{last.passes} pass{'es' * (last.passes != 1)}"
        passes += f" ({len(self.search)} searching)" if self.search else ""
        seen = ", ".join(f"{name} on {count / data.frames:.0%}" for name, count in data.seen.items())
        rows = {
            "model": f"{state.size} states ({type(state).__name__}); {streams}",
            "data": f"{data.frames} frames in {data.clips} clip{'s' * (data.clips > 1)}; {seen}",
            "engine": f"{self.method}: {passes} in {last.seconds:.1f} s{ending}",
            "bound": f"{last.bound:.2f} nats per frame, from {(self.search or self.history)[0].bound:.2f}",
            "dead states": f"{len(dead)}, numbered {', '.join(map(str, dead))}"
            if (dead := self.dead_states)
            else "none",
            "floors hit": ", ".join(f"{name} ({count})" for name, count in self.floors_hit.items()) or "none",
        }
        loo = f"not valid: {'; '.join(self.why_no_loo)}" if self.why_no_loo else "valid"
        return rows | ({"LOO": loo} if self.draws else {})

    def __repr__(self) -> str:
        return "\n".join(f"{label:12} {text}" for label, text in self._rows().items())

    def _repr_html_(self) -> str:
        cell = '<tr><th style="text-align:left">{}</th><td style="text-align:left">{}</td></tr>'
        return (
            f"<table>{''.join(cell.format(label, html.escape(text)) for label, text in self._rows().items())}</table>"
        )
