"""All the frames of a fit, in chunks that suit memory and in shares between workers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from pyroav import paging
from pyroav.errors import InputError
from pyroav.inference.workers import ALONE, Workers
from pyroav.parts import Coupled, Frames, Variable

Key = TypeVar("Key")
LARGEST_WHOLE = 256 << 20  # bytes of observations and beliefs; more than this is taken in chunks
_CHUNKS_PER_WHOLE = 3
_TABLES = 16  # of [frames, values] that an E-step holds for each variable
_LONGEST_RUN = 1500  # frames; a chunk's runs advance together through a Markov chain, so several are faster than one
_SAMPLED_RUN = 100


def spread(lengths: Mapping[Key, int], wanted: int) -> set[Key]:
    """Some of these runs, evenly spaced, with at most `wanted` frames between them."""
    chosen, total, passed, taken = set(), sum(lengths.values()), 0, 0
    for key, length in lengths.items():
        passed += length
        if (taken + length) * total <= wanted * passed:
            chosen.add(key)
            taken += length
    return chosen


def _columns(variable: Variable) -> int:
    """An E-step holds far fewer copies of a Gaussian variable's evidence than of a discrete one's."""
    if not variable.is_discrete:
        return variable.size // 2
    return variable.size if getattr(variable, "emits", None) is None else len(variable.emits)


class Corpus:
    """If the frames are many, clips are cut into runs that count as clips, so a chain loses a transition at each cut.

    The cuts and the sample do not depend on how the clips are shared between workers, so neither does the fit.

    Attributes:
        data: this worker's frames.
        frames, clips, seen: over all workers, how many frames and clips there are, and how many frames each stream has.
        whole: whether they are few enough to take at once.
        report: is told what share of a sweep over the frames is done.
    """

    def __init__(self, model: Coupled, data: Frames, workers: Workers = ALONE, whole: bool = False) -> None:
        self.report: Callable[[float], None] = lambda done: None
        self.model, self.workers, device = model, workers, data.index.device
        counts = {name: int(present.sum()) for name, present in data.present.items()}
        shares = workers.gather((len(data), len(data.lengths), counts, {n: v[:1] for n, v in data.values.items()}))
        spanning = [name for name, part in model.variables().items() if part.spans_clips]
        if spanning and workers.count > 1:
            raise InputError(f"{spanning[0]} is shared by frames that may be on different workers; fit as one process")
        if data.inputs and any(set(share[2]) != set(counts) for share in shares):
            raise InputError("a model with inputs needs every stream on every worker")
        sizes, clips, seen, rows = zip(*shares, strict=True)
        examples = {name: row.to(device) for share in rows for name, row in share.items()}
        self.frames, self.clips, self._before = sum(sizes), sum(clips), sum(sizes[: workers.rank])
        self.seen = {name: sum(share.get(name, 0) for share in seen) for name in examples}

        # A stream that only other workers have is missing here on every frame.
        absent = torch.zeros(len(data), dtype=torch.bool, device=device)
        values = {name: data.values.get(name, row.expand(len(data), *row.shape[1:])) for name, row in examples.items()}
        present = {name: data.present.get(name, absent) for name in examples}
        self.data = replace(data, values=values, present=present, index=torch.arange(len(data), device=device))

        beliefs = _TABLES * model.started.element_size() * sum(map(_columns, model.variables(values).values()))
        frame = (
            beliefs
            + sum(row.nbytes for row in examples.values())
            + sum(rows[:1].nbytes for rows in data.inputs.values())
        )
        self._room = max(LARGEST_WHOLE // frame, 4 * model.state.size)
        self.whole = whole or bool(spanning) or self.frames <= self._room
        self.groups = [data.blocks(len(data))] if self.whole else self._grouped(-(-self._room // _CHUNKS_PER_WHOLE))

    def _grouped(self, size: int) -> list[list[range]]:
        groups: list[list[range]] = []
        for run in self.data.blocks(min(_LONGEST_RUN, size)):
            if not groups or run.stop - groups[-1][0].start > size:
                groups.append([])
            groups[-1].append(run)
        return groups

    @property
    def has_moving_variables(self) -> bool:
        """Whether a variable besides the state changes on every pass: it is continuous, or has a prior to learn."""
        others = [part for name, part in self.model.variables(self.seen).items() if name != "state"]
        return any(not part.is_discrete or any(p.requires_grad for p in part.parameters()) for part in others)

    def chunks(self) -> Iterator[tuple[slice, Frames]]:
        """This worker's frames in order, with the rows that each chunk covers."""
        for runs in self.groups:
            rows = slice(runs[0].start, runs[-1].stop)
            yield rows, self.data.stretch(rows, tuple(map(len, runs)))
            paging.release()
            self.report(rows.stop / len(self.data))

    def batches(self, size: int, block: int, streams: Sequence[str] | None = None) -> Iterator[Frames]:
        """One shuffled pass in minibatches, of these streams or all."""
        done = 0
        for batch in self.data.only(self.seen if streams is None else streams).batches(size, block):
            yield batch
            paging.release()
            done += len(batch)
            self.report(done / len(self.data))

    @cached_property
    def sample(self) -> Frames:
        """Every worker's frames or, if they are many, runs spread over them all. Its `index` counts across workers."""
        data = self.data
        if self.whole and self.workers.count == 1:
            return data
        runs = data.blocks(len(data) if self.whole else min(_SAMPLED_RUN, -(-self._room // 8)))
        mine = [(self._before + run.start, len(run), self._streams_in(run)) for run in runs]
        every = [run for share in self.workers.gather(mine) for run in share]
        chosen = spread({start: size for start, size, _ in every}, self.frames if self.whole else self._room // 2 + 1)
        for name in self.seen:  # so that a stream which few clips have is started too
            chosen |= spread({start: size for start, size, has in every if name in has}, -(-self._room // 8))
        part = data.select([run for run in runs if self._before + run.start in chosen])
        shares = self.workers.gather((part.values, part.present, part.lengths, part.index + self._before, part.inputs))
        values, present, lengths, index, inputs = zip(*shares, strict=True)

        def join(tensors: Sequence[Tensor]) -> Tensor:
            return torch.cat(list(tensors)).to(data.index.device)

        joined, seen = ({name: join([one[name] for one in of]) for name in self.seen} for of in (values, present))
        given = {name: join([one[name] for one in inputs]) for name in data.inputs}
        return Frames(joined, seen, sum(lengths, ()), join(index), inputs=given)

    def _streams_in(self, run: range) -> list[str]:
        return [name for name, present in self.data.present.items() if present[run.start : run.stop].any()]
