"""Observations on a common timeline, as models and engines see them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import torch
from jaxtyping import Bool, Int, Shaped
from torch import Tensor

from pyroav.errors import InputError


@dataclass(frozen=True)
class Frames:
    """Clips laid end to end, with one tensor for each stream that any of them has. Build it with `model.frames`."""

    values: dict[str, Shaped[Tensor, "frames ..."]]  # missing frames repeat a real one, to keep gradients finite
    present: dict[str, Bool[Tensor, " frames"]]
    lengths: tuple[int, ...]
    index: Int[Tensor, " frames"]  # each frame's place in the whole data set
    scale: float = 1.0  # how many of the data set's frames each of a minibatch's stands for

    @classmethod
    def join(cls, clips: Sequence[Mapping[str, Tensor]]) -> "Frames":
        """Join clips that map stream names to tensors. A frame that holds NaN is missing from that stream."""
        lengths = tuple(_length(clip, number) for number, clip in enumerate(clips, 1))
        values, present = {}, {}
        for name in dict.fromkeys(name for clip in clips for name in clip):
            example = next(clip[name] for clip in clips if name in clip)
            if any(name in clip and clip[name].shape[1:] != example.shape[1:] for clip in clips):
                raise InputError(f"the clips' {name} frames differ in shape")
            gap = example.new_full(example.shape[1:], torch.nan)
            joined = torch.cat(
                [clip.get(name, gap.expand(n, *gap.shape)) for clip, n in zip(clips, lengths, strict=True)]
            )
            if joined.isinf().any():
                raise InputError(f"{name} holds infinite values; mark missing frames with NaN")
            seen = ~joined.isnan().reshape(len(joined), -1).any(1)
            if seen.any():
                joined[~seen] = joined[int(seen.int().argmax())].clone()
                values[name], present[name] = joined, seen
        if not values:
            raise InputError("there is nothing to observe: every frame of every stream is missing")
        return cls(values, present, lengths, torch.arange(sum(lengths), device=next(iter(values.values())).device))

    def __len__(self) -> int:
        return len(self.index)

    def only(self, streams: Collection[str]) -> "Frames":
        """The same frames with the other streams left out."""
        values = {name: value for name, value in self.values.items() if name in streams}
        return replace(self, values=values, present={name: self.present[name] for name in values})

    def blocks(self, size: int) -> list[range]:
        """Runs of at most `size` frames that cover the data and cross no border between clips."""
        clips = pairwise(accumulate(self.lengths, initial=0))
        return [range(at, min(at + size, end)) for start, end in clips for at in range(start, end, size)]

    def select(self, blocks: Sequence[range]) -> "Frames":
        """These runs of frames, each as a clip of its own."""
        rows = torch.tensor([row for block in blocks for row in block], device=self.index.device)
        values, present = ({name: tensor[rows] for name, tensor in of.items()} for of in (self.values, self.present))
        return Frames(values, present, tuple(map(len, blocks)), self.index[rows])

    def batches(self, size: int, block: int = 1) -> Iterator["Frames"]:
        """One shuffled pass in minibatches of about `size` frames, made of runs of `block`, scaled up to the whole."""
        blocks = self.blocks(block)
        count = min(len(blocks), max(1, round(len(self) / size)))
        for chosen in torch.randperm(len(blocks)).tensor_split(count):
            batch = self.select([blocks[number] for number in chosen.tolist()])
            yield replace(batch, scale=len(self) / len(batch))


def _length(clip: Mapping[str, Tensor], number: int) -> int:
    counts = {name: len(value) if value.dim() else 0 for name, value in clip.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"the streams of clip {number} differ in their numbers of frames: {counts}")
    if not (length := next(iter(counts.values()), 0)):
        raise InputError(f"clip {number} has no frames for any of the model's streams")
    return length
