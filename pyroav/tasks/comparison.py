"""Running every engine on one model from one start."""

import copy
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from pyroav import inference
from pyroav.enhancer.talker import Model, holder
from pyroav.errors import InputError
from pyroav.experiments.folds import held_out, runs
from pyroav.inference import Fit, em
from pyroav.inference.fitting import DEFAULT_PASSES
from pyroav.media import Recording, atomic_output
from pyroav.media.output import PathLike
from pyroav.parts import Coupled, Frames
from pyroav.parts.coupled import seeded
from pyroav.progress import warning_once
from pyroav.tasks.holding_out import SNR_DB, NoisyTest
from pyroav.tasks.matching import distances
from pyroav.tasks.recordings import Source, listed, read
from pyroav.tasks.tables import prepare_folder
from pyroav.tasks.training import prepared

ENGINES = tuple(DEFAULT_PASSES)
FILES = ("results.json", *(f"{engine}.nc" for engine in ENGINES))
_HELD_OUT_SWEEPS = 3


@dataclass(repr=False)
class Comparison:
    """What each engine made of the same model, start and data.

    Attributes:
        results: each engine's figures, as written to results.json. Distances are from the first engine.
        notes: what a reader needs to know to interpret them.
    """

    fits: dict[str, Fit]
    results: dict[str, dict[str, Any]]
    notes: list[str]

    def to_arviz(self, draws: int = 20, seed: int = 0) -> dict[str, Any]:
        """Each engine's fit for ArviZ, by name."""
        return {engine: fit.to_arviz(draws, seed) for engine, fit in self.fits.items()}

    def save(self, folder: PathLike) -> None:
        """Write results.json and one NetCDF file for each engine. `pyroav.plots.save_report` writes the report."""
        prepare_folder(folder, FILES)
        with atomic_output(Path(folder, "results.json")) as temporary:
            temporary.write_text(json.dumps(self.results, indent=2, allow_nan=False) + "\n", encoding="utf-8")
        for engine, fit in self.fits.items():
            with atomic_output(Path(folder, f"{engine}.nc")) as temporary:
                fit.to_arviz().to_netcdf(str(temporary), engine="h5netcdf")

    def table(self) -> list[list[str]]:
        """The main figures as text: a row of headings, then a row for each engine."""
        columns = {
            "passes": ("Passes", "d"),
            "seconds": ("Seconds", ".2f"),
            "bound": ("Bound", ".2f"),
            "held_out_bound": ("Held-out bound", ".2f"),
            "si_sdr_improvement": ("SI-SDR gain (dB)", "+.2f"),
        }
        shown = {key: column for key, column in columns.items() if key in next(iter(self.results.values()))}
        rows = [[name, *(format(result[key], shown[key][1]) for key in shown)] for name, result in self.results.items()]
        return [["Engine", *(heading for heading, _ in shown.values())], *rows]

    def __repr__(self) -> str:
        table = self.table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table]
        return "\n".join([*lines, "", *self.notes])


@warning_once()
def compare(
    model: Model,
    clips: Any,
    *,
    engines: Iterable[str] | str | None = None,
    passes: int | None = None,
    noise: Source | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Comparison:
    """Fit copies of a model by each engine, from one start, with a fifth of the frames held out.

    Args:
        clips: clean clips, as for `fit`. Enhancement is scored only for recordings, not for dicts of arrays.
        engines: from "em", "stepwise", "svi" and "hybrid"; by default all that the model allows.
        passes: the most passes for every engine; by default each engine's own.
        noise: what to mix into the held-out sound; by default a synthetic voice.
    """
    whole = copy.deepcopy(holder(model))
    start = whole.coupled
    if not isinstance(clips, Frames):
        clips = [read(start, c, video=whole.watches) if isinstance(c, str | os.PathLike) else c for c in listed(clips)]
    data = whole.training_frames(prepared(start, clips, whole.watches))
    held = held_out(len(data))
    training, unseen = runs(data, ~held), runs(data, held)
    unseen = unseen.only(training.values)
    notes = [f"Bounds are in nats per frame. {len(training)} frames train, and {len(unseen)} are held out in blocks."]
    notes.append(
        "The held-out frames are other sounds, so compare each column between engines, not with its neighbour."
    )
    if not whole.filters_by_state:
        notes.append("The stages learn once, from every frame. Only the model's weighted streams are compared.")
    if start.is_fitted:
        notes.append("The start is a fitted model. If it was fitted to these clips, it has seen the held-out frames.")
    options = _options(start, training, engines, notes)
    test = _noisy_test(start, clips, held, noise, seed, notes)

    inference.fit(start, training, "hybrid", passes=0, seed=seed, progress=False)
    if options.keys() & {"svi", "hybrid"}:  # the first gradient step loads modules, which is no engine's cost
        inference.fit(copy.deepcopy(start), training.select(training.blocks(8)[:1]), "svi", passes=1, progress=False)
    fits = {
        engine: inference.fit(
            copy.deepcopy(start), training, engine, passes=passes, seed=seed, progress=progress, **own
        )
        for engine, own in options.items()
    }
    reference = next(iter(fits.values()))
    results = {
        engine: _score(fit, whole.holding(fit.model), reference, unseen, test, seed) | options[engine]
        for engine, fit in fits.items()
    }
    return Comparison(fits, results, notes)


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


def _score(
    fit: Fit, enhancer: Model, reference: Fit, unseen: Frames, test: NoisyTest | None, seed: int
) -> dict[str, Any]:
    with seeded(seed):
        held_out_bound = fit.model.infer(unseen, sweeps=_HELD_OUT_SWEEPS).bound
    result: dict[str, Any] = {
        "seconds": fit.seconds,
        "passes": fit.history[-1].passes,
        "converged": fit.converged,
        "bound": fit.bound,
        "held_out_bound": held_out_bound,
        "dead_states": len(fit.dead_states),
        "distance_from": reference.method,
        "distance": distances(reference.posterior, fit.posterior),
    }
    if test:
        enhanced = test.si_sdr(enhancer)
        result |= {
            "interference": test.interference,
            "si_sdr": enhanced,
            "si_sdr_improvement": enhanced - test.si_sdr(None),
        }
    return result | {"history": [step._asdict() for step in fit.history]}
