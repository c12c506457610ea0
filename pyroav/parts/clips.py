"""From a recording, or a dict of arrays, to what a model's parts observe and take as inputs."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from pyroav.errors import InputError
from pyroav.paging import piecewise
from pyroav.parts.inputs import Clip, Group, as_array, filled, without_gaps_in
from pyroav.parts.part import Part

if TYPE_CHECKING:
    from pyroav.parts.coupled import Coupled

OBSERVED = "observed"  # the key of a stream's own observations, when `observe` returns several arrays


def each_clip(clips: Any) -> Iterable[Any]:
    """Of one clip, a list or an iterator of them, a `Dataset` or a `DataLoader`."""
    if isinstance(clips, DataLoader):
        return iter(clips) if clips.batch_sampler is None else (clip for batch in clips for clip in _unbatched(batch))
    if isinstance(clips, Dataset):
        return iter(DataLoader(clips, batch_size=None, collate_fn=lambda clip: clip))
    return clips if isinstance(clips, Sequence | Iterator) and not isinstance(clips, str) else [clips]


def _unbatched(batch: Any) -> Iterable[Any]:
    if not isinstance(batch, Mapping):
        return batch
    return (dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True))


def sources(model: "Coupled", streams: Iterable[str] | None = None) -> set[str]:
    """The names of the arrays that the inputs of these streams, and of their variables, are made from."""
    parts = model.parts(streams).items()
    return {source for owner, part in parts for name, one in part.inputs.items() if (source := one.source(name, owner))}


def observed_by(name: str, part: Part, recording: Any) -> dict[str, Tensor | None]:
    """What one part's `observe` returns, by name."""
    found = part.observe(recording)
    if not isinstance(found, Mapping):
        return {name: found}
    if unknown := set(found) - {OBSERVED, *part.inputs}:
        raise InputError(f"{name}'s observe returned {min(unknown)!r}, which is neither {OBSERVED!r} nor in its inputs")
    return {name if key == OBSERVED else key: rows for key, rows in found.items()}


def given_with(model: "Coupled", recording: Any, streams: Iterable[str] | None = None) -> dict[str, Tensor]:
    """The inputs that the variables observe, and those that the recording itself carries."""
    found: dict[str, Any] = {}
    for name, variable in model.variables(streams).items():
        found |= observed_by(name, variable, recording)
    labels = {one.label for part in model.parts().values() for one in part.inputs.values() if isinstance(one, Group)}
    if (unused := set(recording.inputs) - sources(model)) and (lacking := labels - {"clip", *recording.inputs}):
        raise InputError(f"{recording.name}: carries {min(unused)!r}, but the model's label is {min(lacking)!r}")
    found |= {name: value for name, value in recording.inputs.items() if name in sources(model, streams)}
    return {name: on_frames(as_array(rows), recording.frames) for name, rows in found.items() if rows is not None}


def observe(model: "Coupled", recording: Any, streams: Iterable[str] | None = None) -> dict[str, Tensor | None]:
    wanted = set(model.streams if streams is None else streams)
    found: dict[str, Tensor | None] = {}
    for name, stream in model.streams.items():
        if name in wanted | sources(model, wanted):
            found |= observed_by(name, stream, recording)
    return found | given_with(model, recording, wanted)


def on_frames(value: Tensor, frames: int) -> Tensor:
    return value if value.dim() else value.expand(frames)


def converted(value: Tensor, like: Tensor) -> Tensor:
    dtype = like.dtype.to_complex() if value.is_complex() else like.dtype
    if (value.device, value.dtype) == (like.device, dtype) or not value.dim():
        return value
    return piecewise(lambda piece: piece.to(like.device, dtype), value)


def arrays_of(model: "Coupled", clip: Any, number: int) -> dict[str, Tensor]:
    """A clip's observations by stream, and its inputs as "part.input"."""
    if not isinstance(clip, Mapping):
        if not hasattr(clip, "front_end"):
            raise InputError(f"a clip is a Recording or a dict of arrays by stream name, not {type(clip).__name__}")
        clip = observe(model, copy.copy(clip))  # what the copy caches goes with it, so that clips do not add up
    streams, like = model.streams, model.started
    if unknown := set(clip) - set(streams) - sources(model):
        raise InputError(f"the model has no stream {min(unknown)!r}; it has {', '.join(streams)}")
    given = {name: as_array(array) for name, array in clip.items() if array is not None}
    observed = {name: streams[name].accept(converted(rows, like)) for name, rows in given.items() if name in streams}
    if len(lengths := {len(rows) for rows in given.values() if rows.dim()}) != 1 or not observed:
        return given | observed if len(lengths) > 1 else observed  # which `Frames.join` refuses
    frames = lengths.pop()
    rest = {name: on_frames(rows.to(like.device), frames) for name, rows in given.items() if name not in streams}
    return _with_inputs(model, observed, Clip(rest | observed, frames, number, like))


def _with_inputs(model: "Coupled", observed: Mapping[str, Tensor], clip: Clip) -> dict[str, Tensor]:
    found = dict(observed)
    for owner, part in model.parts(observed).items():
        for name, one in part.inputs.items():
            rows = one.rows(name, owner, clip)
            rows = None if rows is None else filled(rows, one.fill)
            if rows is None:
                raise InputError(f"{owner} needs {one.source(name, owner)!r}, which clip {clip.number + 1} lacks")
            if owner not in observed and rows.isnan().any():
                raise InputError(f"{owner} needs its input {name!r} on every frame; give that input a fill value")
            found[f"{owner}.{name}"] = rows
            if owner in observed and rows.sum().isnan():
                found[owner] = without_gaps_in(found[owner], rows)
    return found


@torch.no_grad()
def made_up_inputs(model: "Coupled", frames: int) -> dict[str, Tensor]:
    """Random values for the inputs that have to be given."""
    inputs = ((name, one) for part in model.parts().values() for name, one in part.inputs.items())
    return {name: one.made_up(frames, model.started) for name, one in inputs if hasattr(one, "made_up")}
