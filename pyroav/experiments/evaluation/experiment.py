"""The experiments of Hershey et al. (2004), on a user's own clean clips."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from pyroav.enhancer.talker import Model, holder
from pyroav.errors import InputError
from pyroav.experiments.evaluation import conditions, material
from pyroav.experiments.evaluation.conditions import Scores, Weights, score
from pyroav.experiments.evaluation.material import Interference
from pyroav.experiments.evaluation.results import TRANSLATED, Evaluation, Trial
from pyroav.media import MouthChoice, Recording
from pyroav.progress import progress_bar, warning_once
from pyroav.tasks.enhancement import enhance
from pyroav.tasks.presets import preset
from pyroav.tasks.recordings import Source, listed, read, require_sound
from pyroav.tasks.training import fit

SNRS = (-10.0, -5.0, 0.0, 5.0, 10.0)
WIDEST_SNR = 60

# A condition's name or its weights, the input SNR, the interference's number, and the result.
Scored = tuple[Weights | str, float, int, Scores]


@warning_once()
def evaluate(
    clips: Source | Sequence[Source],
    interference: Source | Sequence[Source],
    model: Model | None = None,
    *,
    snrs: Sequence[float] = SNRS,
    seeds: int = 3,
    mouth: MouthChoice = "auto",
    progress: bool = True,
    **fitting: Any,
) -> Evaluation:
    """Mix one talker's clean clips with interference, enhance them in the paper's conditions, and score the results.

    Args:
        clips: videos and folders of them, or recordings. Files come first.
        interference: sounds to mix in. The first 10 s of each, or its first half if that is less, is the noise sample.
        model: a fitted model is tested on every clip. A new one (by default the paper's) enrols on about the first
            30 s, or the first half if that is less, and is tested on the rest. It is left as it was.
        snrs: the mixtures' signal-to-noise ratios, in dB. Translated video is tested at the one nearest to 0.
        seeds: how many times to repeat it all, each with its own fit, stretches of interference and translations.
        fitting: options for `fit`, such as `method` and `passes`.
    """
    model = preset("paper") if model is None else model
    levels = sorted({float(level) + 0.0 for level in snrs})
    _check(model, levels, seeds, fitting)
    if not (sources := listed(interference)):
        raise InputError("give at least one interference to mix in")
    sounds = [read(None, source, video=False) for source in sources]
    recordings = material.read_clips(model, listed(clips), mouth, progress)
    enrolled, tested = ([], recordings) if model.is_fitted else material.split(recordings)
    for clip in tested:
        require_sound(clip)
    noises = [Interference.of(sound, tested[0].front_end.sample_rate) for sound in sounds]
    obstacle = _obstacle_to_translation(model, tested)

    found: dict[tuple[Weights | str, float], list[Trial]] = defaultdict(list)
    for seed in range(seeds):
        fitted = (
            fit(copy.deepcopy(model), enrolled, seed=seed, progress=progress, **fitting).model if enrolled else model
        )
        with progress_bar(f"Testing, seed {seed + 1} of {seeds}", len(tested), progress) as report:
            for number, clip in enumerate(tested):
                draw = int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
                clip = clip.with_sound(clip.sound)  # a copy, so that a corpus's spectra are not all kept
                scored = list(_sweep(fitted, clip, noises, levels, draw))
                if not obstacle:
                    scored += _translate(fitted, clip, noises, min(levels, key=abs), draw)
                for key, level, noise, scores in scored:
                    found[key, level].append(Trial(str(key), level, number, seed, noise, *scores))
                report(number + 1, f"{number + 1} of {len(tested)} clips")

    trials, best_weights = _name_conditions(fitted, found, levels)
    notes = [f"Translated video was skipped: {obstacle}."] if obstacle else []
    names = [noise.name for noise in noises]
    return Evaluation(trials, _describe(enrolled), _describe(tested), names, seeds, best_weights, notes)


def _check(model: Model, levels: list[float], seeds: int, fitting: dict[str, Any]) -> None:
    model = holder(model).coupled
    if "audio" not in model.streams:
        raise InputError(f"this needs a model with a stream called 'audio'; it has {', '.join(model.streams)}")
    if not levels or not all(abs(level) <= WIDEST_SNR for level in levels):
        raise InputError(f"give signal-to-noise ratios from -{WIDEST_SNR} to {WIDEST_SNR} dB, not {levels}")
    if seeds < 1:
        raise InputError(f"the number of seeds must be at least 1, not {seeds}")
    if model.is_fitted and (given := [name for name, value in fitting.items() if value is not None]):
        raise InputError(f"the model is already fitted, so {given[0]!r} would do nothing")


def _obstacle_to_translation(model: Model, clips: list[Recording]) -> str | None:
    if not conditions.has_shift(model):
        return "the model does not enhance with a latent shift"
    return None if all(clip.source for clip in clips) else "it needs clips that come from files"


def _sweep(
    model: Model, clip: Recording, noises: list[Interference], levels: list[float], seed: int
) -> Iterator[Scored]:
    reference = conditions.clean_evidence(model, clip)
    for (number, noise), level in product(enumerate(noises), levels):
        noisy, sample = noise.added_to(clip, level, seed)
        for key, gain in conditions.weighted_gains(model, noisy, sample, reference):
            yield key, level, number, score(gain, noisy, clip)


def _translate(model: Model, clip: Recording, noises: list[Interference], level: float, seed: int) -> Iterator[Scored]:
    still, moved = material.fixed_box_mouths(clip), material.fixed_box_mouths(clip, seed)
    cases = (model, still), (model, moved), (conditions.without_shift(model), moved)
    for number, noise in enumerate(noises):
        noisy, sample = noise.added_to(clip, level, seed)
        for name, (listener, mouths) in zip(TRANSLATED, cases, strict=True):
            gain = enhance(listener, noisy.with_mouths(mouths), noise=sample, progress=False).gain
            yield name, level, number, score(gain, noisy, clip)


def _name_conditions(
    model: Model, found: dict[tuple[Weights | str, float], list[Trial]], levels: list[float]
) -> tuple[list[Trial], dict[float, dict[str, float]]]:
    """Keep the trials of the named weights, and at each SNR those of the weights that did best on the whole."""
    trials = [trial for (key, _), group in found.items() if isinstance(key, str) for trial in group]
    best_weights = {}
    for level in levels:
        weighted = {key: group for (key, at), group in found.items() if at == level and not isinstance(key, str)}
        best = max(weighted, key=lambda key: sum(trial.si_sdr_gain for trial in weighted[key]))
        named = conditions.named_weights(model)
        if conditions.reweighs(model):
            best_weights[level], named["best-weight"] = dict(best), best
        for name, weights in named.items():
            trials += [trial._replace(condition=name) for trial in weighted[weights]]
    return trials, best_weights


def _describe(clips: list[Recording]) -> list[str]:
    return [f"{clip.name} ({clip.start:.2f} to {clip.start + clip.duration:.2f} s)" for clip in clips]
