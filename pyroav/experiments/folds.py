"""Blocked K-fold splits. Neighbouring frames are so alike that holding out scattered ones would test nothing."""

from dataclasses import replace
from itertools import groupby

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from pyroav.errors import InputError
from pyroav.parts import Frames

FOLDS = 5
BLOCK_FRAMES = 100  # 2 s


def block_numbers(frames: int, folds: int = FOLDS, block: int = BLOCK_FRAMES) -> Int[Tensor, " frames"]:
    """Each frame's block. Block b is in fold b % folds, and every fold has two or more, of about `block` frames.

    Raises:
        InputError: if there are fewer than two folds, or too few frames for them.
    """
    if folds < 2 or block < 1:
        raise InputError(f"a split needs at least 2 folds and 1 frame in a block, not {folds} and {block}")
    if frames < 2 * folds:
        raise InputError(f"{frames} frames are too few to hold some out; the least is {2 * folds}")
    blocks = folds * max(2, min(round(frames / (folds * block)), frames // folds))
    return torch.arange(frames) * blocks // frames


def held_out(frames: int) -> Bool[Tensor, " frames"]:
    """The middle one of five folds: a fifth of the frames, in at least two unbroken blocks."""
    return block_numbers(frames) % FOLDS == FOLDS // 2


def runs(data: Frames, chosen: Bool[Tensor, " frames"]) -> Frames:
    """The chosen frames as a data set of their own, with each unbroken run as a clip."""
    flags = chosen.tolist()
    groups = [list(rows) for clip in data.blocks(len(data)) for keep, rows in groupby(clip, flags.__getitem__) if keep]
    part = data.select([range(rows[0], rows[-1] + 1) for rows in groups])
    part = part.only([name for name, present in part.present.items() if present.any()])
    return replace(part, index=torch.arange(len(part), device=part.index.device))
