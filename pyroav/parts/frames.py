"""Observations on a common timeline, as models and engines see them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

import torch
from jaxtyping import Bool, Int, Shaped
from torch import Tensor

from pyroav import paging
from pyroav.errors import InputError

Clip = Mapping[str, Tensor]


@dataclass(frozen=True)
class Frames:
    """Clips laid end to end, with one tensor for each stream that any of them has. Build it with `model.frames`."""

    values: dict[str, Shaped[Tensor, "frames ..."]]  # missing frames repeat a real one, to keep gradients finite
    present: dict[str, Bool[Tensor, " frames"]]
    lengths: tuple[int, ...]
    index: Int[Tensor, " frames"]  # each frame's place in the whole data set
    scale: float = 1.0  # how many of the data set's frames each of a minibatch's stands for
    inputs: dict[str, Shaped[Tensor, "frames ..."]] = field(default_factory=dict)  # by "part.input"
    source: "Frames | None" = field(default=None, repr=False)  # the data set that a minibatch was drawn from

    @classmethod
    def join(cls, clips: Iterable[Clip]) -> "Frames":
        """Join clips that map stream names to tensors. A frame that holds NaN is missing from that stream.

        A name with a dot is an input. Long results are paged, and an iterator's clips are never all in memory.
        """
        kept, lengths = _collect(clips)
        values, present, inputs = {}, {}, {}
        for name in dict.fromkeys(name for clip in kept for name in clip):
            joined, seen = _join_stream(name, kept)
            if "." in name:
                inputs[name] = joined
            elif seen.any():
                values[name], present[name] = joined, seen
        if not values:
            raise InputError("there is nothing to observe: every frame of every stream is missing")
        index = torch.arange(sum(lengths), device=next(iter(values.values())).device)
        return cls(values, present, lengths, index, inputs=inputs)

    def __len__(self) -> int:
        return len(self.index)

    def only(self, streams: Collection[str]) -> "Frames":
        """The same frames with the other streams left out."""
        values = {name: value for name, value in self.values.items() if name in streams}
        return replace(self, values=values, present={name: self.present[name] for name in values})

    def including(self, other: "Frames") -> "Frames":
        """With the streams of `other`, which covers the same frames."""
        return replace(self, values=self.values | other.values, present=self.present | other.present)

    def blocks(self, size: int) -> list[range]:
        """Runs of at most `size` frames that cover the data and cross no border between clips."""
        clips = pairwise(accumulate(self.lengths, initial=0))
        return [range(at, min(at + size, end)) for start, end in clips for at in range(start, end, size)]

    def mapped(self, change: Callable[[Tensor], Tensor], lengths: tuple[int, ...], scale: float = 1.0) -> "Frames":
        """With the same change made to every series."""
        series = self.values, self.present, self.inputs
        values, present, inputs = ({name: change(rows) for name, rows in of.items()} for of in series)
        return Frames(values, present, lengths, change(self.index), scale, inputs)

    def stretch(self, rows: slice, lengths: tuple[int, ...]) -> "Frames":
        """A view of consecutive frames, as clips of these lengths."""
        return self.mapped(lambda series: series[rows], lengths, self.scale)

    def select(self, blocks: Sequence[range]) -> "Frames":
        """These runs of frames, each as a clip of its own."""
        rows = torch.tensor([row for block in blocks for row in block], dtype=torch.long, device=self.index.device)
        return self.mapped(lambda series: _take(series, rows), tuple(map(len, blocks)))

    def batches(self, size: int, block: int = 1) -> Iterator["Frames"]:
        """One shuffled pass in minibatches of about `size` frames, made of runs of `block`, scaled up to the whole."""
        blocks = self.blocks(block)
        count = min(len(blocks), max(1, round(len(self) / size)))
        for chosen in torch.randperm(len(blocks)).tensor_split(count):
            batch = self.select([blocks[number] for number in chosen.tolist()])
            yield replace(batch, scale=len(self) / len(batch), source=self)


def _take(series: Tensor, rows: Int[Tensor, " chosen"]) -> Tensor:
    """Scattered rows of a paged series bring in far more than themselves, so they are taken a few at a time."""
    if series.nbytes <= paging.LARGEST_IN_MEMORY or not len(rows):
        return series[rows]
    return torch.cat([series[rows[piece]] for piece in paging.pieces(len(rows))])


def _collect(clips: Iterable[Clip]) -> tuple[list[Clip], tuple[int, ...]]:
    """The clips' frames in order, shelved if they are many, and each clip's length.

    Small clips are shelved in bundles. Keeping a tensor for each would pin the freed memory around it.
    """
    shelf, kept, lengths = paging.Shelf(), list[Clip](), list[int]()
    waiting, size = list[Clip](), 0
    for clip in clips:
        lengths.append(_length(clip, len(lengths) + 1))
        own = sum(value.nbytes for value in clip.values())
        if waiting and (size + own > paging.LARGEST_IN_MEMORY or _layout(clip) != _layout(waiting[0])):
            kept.append({name: shelf.keep_tensor(_end_to_end(name, waiting)) for name in waiting[0]})
            waiting, size = [], 0
        waiting.append(clip)
        size += own
    return kept + waiting, tuple(lengths)


def _end_to_end(name: str, clips: Sequence[Clip]) -> Tensor:
    return torch.cat([clip[name] for clip in clips]) if len(clips) > 1 else clips[0][name]


def _layout(clip: Clip) -> dict[str, torch.Size]:
    return {name: value.shape[1:] for name, value in clip.items()}


def _join_stream(name: str, clips: Sequence[Clip]) -> tuple[Shaped[Tensor, "frames ..."], Bool[Tensor, " frames"]]:
    lengths = [len(next(iter(clip.values()))) for clip in clips]
    example, frames = next(clip[name] for clip in clips if name in clip), sum(lengths)
    if any(name in clip and clip[name].shape[1:] != example.shape[1:] for clip in clips):
        raise InputError(f"the clips' {name} frames differ in shape")
    paged = frames * example[0].nbytes > paging.LARGEST_IN_MEMORY
    joined = paging.allocate_like(example, frames) if paged else example.new_empty(frames, *example.shape[1:])
    seen = example.new_zeros(frames, dtype=torch.bool)
    for clip, start in zip(clips, accumulate(lengths, initial=0), strict=False):
        for piece in paging.pieces(len(clip.get(name, ()))):
            block, rows = clip[name][piece], slice(start + piece.start, start + piece.stop)
            joined[rows], seen[rows] = block, True
            if not block.sum().isfinite():
                if block.isinf().any():
                    raise InputError(f"{name} holds infinite values; mark missing frames with NaN")
                seen[rows] = ~block.isnan().reshape(len(block), -1).any(1)
    if seen.any() and not seen.all():
        real = joined[int(seen.int().argmax())].clone()
        for piece in paging.pieces(frames):
            joined[piece][~seen[piece]] = real
    return joined, seen


def _length(clip: Clip, number: int) -> int:
    counts = {name: len(value) if value.dim() else 0 for name, value in clip.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"the streams of clip {number} differ in their numbers of frames: {counts}")
    if not (length := next(iter(counts.values()), 0)):
        raise InputError(f"clip {number} has no frames for any of the model's streams")
    return length
