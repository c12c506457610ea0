"""Running every engine on one model, from the same starts."""

import copy
import math
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import Tensor

from pyroav import inference
from pyroav.enhancer.talker import Model, holder
from pyroav.errors import InputError
from pyroav.experiments.comparison.figures import Figures, measure, seconds_to_reach
from pyroav.experiments.comparison.findings import NAMES
from pyroav.experiments.comparison.matching import distances
from pyroav.experiments.comparison.noisy_test import SNR_DB, NoisyTest
from pyroav.experiments.comparison.results import ENGINES, Comparison
from pyroav.experiments.folds import held_out, runs
from pyroav.experiments.intervals import estimate
from pyroav.inference import Fit, em
from pyroav.inference.corpus import Corpus
from pyroav.inference.plan import Plan, usual_annealing
from pyroav.media import Recording
from pyroav.parts import Coupled, Frames
from pyroav.progress import warning_once
from pyroav.tasks.recordings import Source, listed, read
from pyroav.tasks.training import prepared

_PAIRED = ("bound", "held_out_bound", "held_out_gap", "si_sdr_improvement")


@warning_once()
def compare(
    model: Model,
    clips: Any,
    *,
    engines: Iterable[str] | str | None = None,
    passes: int | None = None,
    noise: Source | None = None,
    anneal: int | None = None,
    target: float | None = None,
    seeds: int = 3,
    seed: int = 0,
    progress: bool = True,
) -> Comparison:
    """Fit copies of a model by each engine, from the same starts, with a fifth of the frames held out.

    Args:
        clips: clean clips, as for `fit`. Enhancement is scored only for recordings, not for dicts of arrays.
        engines: from "em", "stepwise", "svi" and "hybrid". By default all that the model allows run, and
            only EM and SVI on every seed.
        passes: the most passes for every engine; by default each engine's own.
        noise: what to mix into the held-out sound; by default a synthetic voice.
        anneal: passes of annealing for every engine. By default only EM anneals, as in `fit`.
        target: the bound that the engines are timed to; by default, on each seed, the lower of EM's and SVI's last.
        seeds: how many starts, each with its own minibatches. They count up from `seed`.

    Returns:
        The fits, their figures and what those show. The model is left as it was.

    Raises:
        InputError: if the clips cannot be used, or an engine cannot fit this model with these options.
    """
    if seeds < 1:
        raise InputError(f"the number of seeds must be at least 1, not {seeds}")
    if target is not None and not math.isfinite(target):
        raise InputError(f"the target must be a bound in nats per frame, not {target}")
    whole = copy.deepcopy(holder(model))
    start = whole.coupled
    if not isinstance(clips, Frames):
        clips = [read(start, c, video=whole.watches) if isinstance(c, str | os.PathLike) else c for c in listed(clips)]
    data = whole.training_frames(prepared(start, clips, whole.watches))
    held = held_out(len(data))
    training, unseen = runs(data, ~held), runs(data, held)
    unseen = unseen.only(training.values)
    notes = [f"Bounds are in nats per frame. {len(training)} frames train, and {len(unseen)} are held out in blocks."]
    notes.append("Those are other sounds, so compare the gap between engines, and not with zero.")
    notes.append("Intervals cover seeds, on this one split of these clips.")
    if not whole.filters_by_state:
        notes.append("The stages learn once, from every frame. Only the model's weighted streams are compared.")
    if start.is_fitted:
        notes.append("The start is a fitted model. If it was fitted to these clips, it has seen the held-out frames.")
    options = _options(start, training, engines, notes)
    for engine, own in options.items():
        usual = usual_annealing(passes) if engine == "em" and not start.is_fitted else 0
        own["anneal"] = usual if anneal is None else anneal
        # So that an engine which comes late is not refused after the others have run.
        plan = Plan.of(Corpus(start, training), engine, passes, 0, (), True, own.get("by_gradient", ()), {})
        plan.searching(own["anneal"], None, 0, afresh=False)
    repeated = ["em", "svi"] if engines is None and "em" in options else list(options)
    if seeds > 1 and (once := [NAMES[engine] for engine in options if engine not in repeated]):
        notes.append(f"To save time, only the first seed has {' and '.join(once)}. Name engines to repeat them.")
    test = _noisy_test(start, clips, held, noise, seed, notes)

    first: dict[str, Fit] = {}
    figures: dict[str, list[Figures]] = {engine: [] for engine in options}
    for number in range(seed, seed + seeds):
        chosen = {engine: options[engine] for engine in (repeated if first else options)}
        fits = _fit_each(start, training, chosen, passes, number, progress)
        level = min(fits[engine].bound for engine in repeated) if target is None else target
        for engine, fit in fits.items():
            timed = {"target": level, "seconds_to_target": seconds_to_reach(fit, level)}
            figures[engine].append(measure(fit, whole.holding(fit.model), unseen, test, number) | timed)
        first = first or fits
    return Comparison(first, {name: _summary(name, first, figures) | options[name] for name in options}, notes)


def _fit_each(
    model: Coupled, data: Frames, options: dict[str, dict[str, Any]], passes: int | None, seed: int, progress: bool
) -> dict[str, Fit]:
    start = inference.fit(copy.deepcopy(model), data, "hybrid", passes=0, seed=seed, progress=False).model
    if options.keys() & {"svi", "hybrid"}:  # the first gradient step loads modules, which is no engine's cost
        inference.fit(copy.deepcopy(start), data.select(data.blocks(8)[:1]), "svi", passes=1, progress=False)
    return {
        engine: inference.fit(copy.deepcopy(start), data, engine, passes=passes, seed=seed, progress=progress, **own)
        for engine, own in options.items()
    }


def _summary(engine: str, fits: dict[str, Fit], figures: dict[str, list[Figures]]) -> Figures:
    """The first seed's figures, then every seed's, and how they differ from the first engine's."""
    reference, fit, own = next(iter(fits)), fits[engine], figures[engine]
    pairs = list(zip(own, figures[reference], strict=False))
    changes = {key: np.array([[a[key] - b[key] for a, b in pairs]]) for key in _PAIRED if key in own[0]}
    return own[0] | {
        "distance_from": reference,
        "distance": distances(fits[reference].posterior, fit.posterior),
        "search": [step._asdict() for step in fit.search],
        "history": [step._asdict() for step in fit.history],
        "seeds": own,
        "difference": {key: estimate(values)._asdict() for key, values in changes.items()},
    }


def _options(
    model: Coupled, data: Frames, engines: Iterable[str] | str | None, notes: list[str]
) -> dict[str, dict[str, Any]]:
    """The engines to run, each with its own arguments to `fit`."""
    with model.frozen(model.environment):
        lacking = list(em.without_closed_form(model, data).values())
        learning = [name for name in data.values if any(p.startswith(f"{name}.") for p in model.trainable)]
    spans = any(part.spans_clips for part in model.variables().values())
    allowed = ["svi", "hybrid"] if lacking else [name for name in ENGINES if not (spans and name == "stepwise")]
    chosen = allowed if engines is None else [engines] if isinstance(engines, str) else list(engines)
    if not chosen or not set(chosen) <= set(allowed):
        because = f", because {lacking[0]}" if lacking else ""
        raise InputError(f"the engines must be some of {', '.join(allowed)}{because}; not {list(chosen)}")
    options: dict[str, dict[str, Any]] = {engine: {} for engine in chosen}
    if lacking:
        notes.append(f"EM cannot fit this model: {lacking[0]}.")
    elif "hybrid" in options and learning:
        stream = min(learning, key=lambda name: data.values[name][0].numel())
        options["hybrid"] = {"by_gradient": stream}
        notes.append(f"Every part has a closed form, so hybrid would be EM. Here it takes gradients for {stream}.")
    return options


def _noisy_test(
    model: Coupled, clips: Any, held: Tensor, noise: Source | None, seed: int, notes: list[str]
) -> NoisyTest | None:
    test = None
    if "audio" in model.streams and isinstance(clips, list) and all(isinstance(clip, Recording) for clip in clips):
        test = NoisyTest.build(clips, held, None if noise is None else read(model, noise, video=False), seed)
    if test:
        notes.append(f"Enhancement is scored on the held-out sound, mixed at {SNR_DB:g} dB with {test.interference}.")
        notes.append("The enhancer is given that interference as its noise sample.")
    elif noise is not None:
        raise InputError(
            "the noise has nothing to be mixed with: that needs an audio stream, and recordings with sound"
        )
    else:
        notes.append("Enhancement is not scored: that needs an audio stream, and recordings with sound.")
    return test
