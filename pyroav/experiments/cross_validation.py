"""Choosing between models by blocked K-fold cross-validation, which refits each and so suits point estimates."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy import ndimage
from torch import Tensor

from pyroav import inference
from pyroav.errors import InputError
from pyroav.experiments.folds import BLOCK_FRAMES, FOLDS, block_numbers, runs
from pyroav.experiments.ranking import CrossValidation
from pyroav.inference.corpus import Corpus
from pyroav.parts import Coupled, Frames
from pyroav.parts.coupled import seeded
from pyroav.progress import progress_bar, warning_once
from pyroav.tasks.listening import watches
from pyroav.tasks.training import prepared

_GAP = 3  # frames whose analysis windows overlap a held-out frame's
_SWEEPS = 3


@warning_once()
def cross_validate(
    models: Mapping[Any, Coupled],
    clips: Any,
    folds: int = FOLDS,
    *,
    block: int = BLOCK_FRAMES,
    gap: int = _GAP,
    pretrained: bool = False,
    seed: int = 0,
    progress: bool = True,
    **options: Any,
) -> CrossValidation:
    """Rank models by the log likelihood of blocks of frames that they were not fitted to.

        cross_validate({n: Coupled(Markov(n), audio=Speech()) for n in (8, 32, 128)}, "me.mp4")

    A copy of each model is fitted once for each fold, and scored with every stream at weight 1.

    Args:
        models: by name. They must observe the same streams in the same form, and are left as they are.
        clips: clean clips, as for `fit`.
        folds: how many fits each model gets. Every frame is held out of one.
        block: about how many frames are held out together. Blocks should outlast what neighbouring frames share.
        gap: frames on each side of a held-out block that are not trained on either.
        pretrained: allow fitted models, as a promise that they were fitted to other data.
        options: for every fit; see `pyroav.inference.fit`.

    Returns:
        The score of each model on each block. It prints as a ranked table.

    Raises:
        InputError: if the scores could not be compared, or a model may have seen the held-out frames.
    """
    _check(models, gap, pretrained, options)
    starts = copy.deepcopy(dict(models))
    first = next(iter(starts.values()))
    first.front_end = next((model.front_end for model in starts.values() if model.front_end), None)
    clips = prepared(first, clips, any(map(watches, starts.values())), progress)
    data = _in_common({name: model.frames(clips) for name, model in starts.items()})
    common = next(iter(data.values()))
    blocks = block_numbers(len(common), folds, block).numpy()
    seen = torch.stack(list(common.present.values())).any(0).cpu().numpy()
    frames = np.bincount(blocks, seen).astype(int)
    if len(np.unique(blocks[seen] % folds)) < folds:
        raise InputError(f"one of the {folds} folds has nothing but missing frames; use fewer folds or shorter blocks")

    scores = {name: np.zeros(len(frames)) for name in starts}
    with progress_bar("Cross-validating", folds * len(starts), progress) as report:
        for fold in range(folds):
            held = blocks % folds == fold
            apart = ~ndimage.maximum_filter1d(held, 2 * gap + 1)
            if not (apart & seen).any():
                raise InputError(f"a gap of {gap} frames round each held-out block leaves nothing to train on")
            for number, (name, start) in enumerate(starts.items()):
                report(fold * len(starts) + number, f"{name}, fold {fold + 1} of {folds}")
                try:
                    bound = _held_out_bound(start, data[name], torch.tensor(apart), torch.tensor(held), seed, options)
                except InputError as complaint:
                    raise InputError(f"model {name}, fold {fold + 1}: {complaint}") from complaint
                scores[name] += np.bincount(blocks[held], bound, len(frames))
    bounded = [name for name, model in starts.items() if not _is_exact(model, common.values)]
    return CrossValidation({name: row[frames > 0] for name, row in scores.items()}, frames[frames > 0], folds, bounded)


def _check(models: Mapping[Any, Coupled], gap: int, pretrained: bool, options: Mapping[str, Any]) -> None:
    if not isinstance(models, Mapping) or not models:
        raise InputError('the models are a dict by name, such as {"small": ..., "large": ...}')
    if gap < 0:
        raise InputError(f"the gap is a number of frames, not {gap}")
    if unshared := {"checkpoint", "workers"} & set(options):
        raise InputError(f"cross_validate makes many fits, so it takes no {min(unshared)}")
    for name, model in models.items():
        if not isinstance(model, Coupled):
            raise InputError(
                f"model {name} must be a Coupled, not {type(model).__name__}: an enhancer's stages learn from every "
                "frame, and change what its model observes"
            )
        if (model.started or model.frames_learned) and not pretrained:
            raise InputError(
                f"model {name} is already fitted, and may have seen the held-out frames; give a new one, or "
                "pretrained=True if it was fitted to other data"
            )


def _is_exact(model: Coupled, streams: Collection[str]) -> bool:
    """With one state, Kalman smoothing of a single Gaussian variable is exact too."""
    state, *others = model.variables(streams).values()
    is_linear = all(model.streams[name].has_closed_form("evidence_for") for name in streams)
    is_kalman = state.size == len(others) == 1 and not others[0].is_discrete and is_linear
    return is_kalman or model.has_exact_evidence(streams)


def _in_common(data: Mapping[Any, Frames]) -> dict[Any, Frames]:
    """With a frame missing for every model if it is for any, as the first of a clip is for one that takes a `Past`."""
    (first, reference), present = next(iter(data.items())), {}
    for name, own in data.items():
        if set(own.values) != set(reference.values) or own.lengths != reference.lengths:
            found = (f"{', '.join(one.values)} on {len(one)} frames" for one in (reference, own))
            raise InputError(f"models {first} and {name} must observe the same data, not {' and '.join(found)}")
    for stream, values in reference.values.items():
        rows = reduce(torch.logical_and, (own.present[stream].to(values.device) for own in data.values()))
        for name, own in data.items():
            if not _agree(values, own.values[stream], rows):
                raise InputError(f"models {first} and {name} observe {stream} differently, so no score compares them")
        present[stream] = rows
    return {
        name: replace(own, present={stream: rows.to(own.index.device) for stream, rows in present.items()})
        for name, own in data.items()
    }


def _agree(one: Tensor, other: Tensor, rows: Bool[Tensor, " frames"]) -> bool:
    if one.shape != other.shape or one.is_complex() != other.is_complex():
        return False
    pieces = zip(*(series.split(BLOCK_FRAMES) for series in (one, other, rows)), strict=True)
    return all(torch.allclose(mine[kept], theirs.to(mine)[kept]) for mine, theirs, kept in pieces)


def _held_out_bound(
    start: Coupled,
    data: Frames,
    training: Bool[Tensor, " frames"],
    held: Bool[Tensor, " frames"],
    seed: int,
    options: Mapping[str, Any],
) -> Float[np.ndarray, " held"]:
    model, seen, unseen = copy.deepcopy(start), runs(data, training), runs(data, held)
    if unlearned := set(unseen.values) - set(seen.values):
        raise InputError(f"no {min(unlearned)} is left to train on; use shorter blocks")
    inference.fit(model, seen, seed=seed, progress=False, **options)
    for stream in model.streams.values():
        stream.weight = 1.0  # at any other weight the score is not a log density
    with seeded(seed):
        bounds = [model.infer(chunk, _SWEEPS).pointwise_bound for _, chunk in Corpus(model, unseen).chunks()]
    return torch.cat(bounds).double().cpu().numpy()
