"""The default start: cluster the frames by every stream at once, and let each part begin from the clusters."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyroav.errors import InputError
from pyroav.inference.corpus import Corpus
from pyroav.parts import Coupled, Frames
from pyroav.parts.clustering import k_means
from pyroav.parts.sprite import principal_components

_DIMENSIONS = 12


@torch.no_grad()
def initialise(model: Coupled, data: Frames, labels: Int[Tensor, " frames"] | None = None) -> None:
    """Start every parameter that is not frozen, from a state for each frame. By default they are found by k-means."""
    if len(data) < (states := model.state.widest_output):
        raise InputError(f"{len(data)} frames are too few to learn {states} states")
    labels = _labels(model, data) if labels is None else labels
    _check(labels, len(data), model.state.size)
    belief = model.started.new_zeros(len(data), model.state.size).scatter_(1, labels.to(data.index)[:, None], 1)
    model.state.initialise(belief, data.lengths)
    for name in data.values:
        start_stream(model, name, data, belief)
    model.started.fill_(1)


def start_stream(model: Coupled, name: str, data: Frames, belief: Tensor, rows: Tensor | None = None) -> None:
    """From the frames that it has, or these of them."""
    stream, rows = model.streams[name], data.present[name] if rows is None else rows
    observed, variables = data.values[name][rows], model.variables([name])
    known = {key: values[rows] for key, values in model.inputs_of(name, data).items()}
    for own, key in model.names_in(name).items():
        if not variables[key].is_discrete:
            known[own] = variables[key].first_moments(stream.features(observed))
    stream.begin_from(observed, known | {"state": model.state.marginal(belief[rows], stream.follows)})


@contextmanager
def keeping_changes(model: Coupled, wanted: bool = True, but: Collection[str] = ()) -> Iterator[None]:
    """A start within this leaves alone what was set by hand, or learned outside `fit`."""
    named = model.named_values()
    kept = {name: named[name].value.detach().clone() for name in model.changed if name not in but} if wanted else {}
    yield
    for name, value in kept.items():
        model.named_values()[name].assign(value)


def initialise_from_sample(corpus: Corpus, labels: Int[Tensor, " frames"] | None = None, keep: bool = False) -> None:
    """As `initialise`, from the corpus's sample. `labels` cover all the frames.

    With `keep`, changed parameters stay, and streams that are known already label the frames for the rest.
    """
    model, sample = corpus.model, corpus.sample
    if labels is not None:
        _check(labels, corpus.frames, model.state.size)
        labels = labels.to(sample.index.device)[sample.index]
    elif keep and (known := set(model.known_streams) & set(sample.values)):
        labels = model.infer(sample.only(known)).probs["state"].argmax(1)
    with keeping_changes(model, keep):
        initialise(model, sample, labels)


def _check(labels: Tensor, frames: int, states: int) -> None:
    if labels.shape != (frames,) or labels.is_floating_point() or not 0 <= labels.min() <= labels.max() < states:
        raise InputError(f"a start needs a state from 0 to {states - 1} for each of {frames} frames")


def _labels(model: Coupled, data: Frames) -> Int[Tensor, " frames"]:
    """By k-means, for each chain of a factorial state. It draws from torch's generator, so `fit` seeds it."""
    labels = torch.zeros_like(data.index)
    for output in model.state.outputs or [None]:
        size = model.state.size_of(output)
        labels = labels * size + k_means(points_of(model, data, output), size)
    return labels


def points_of(model: Coupled, data: Frames, output: str | None) -> Float[Tensor, "frames dimensions"]:
    """The principal components of the streams that are on one chain of the state or, if there are none, of all."""
    streams = [name for name in data.values if output and model.streams[name].follows == output] or data.values
    points = model.started.new_zeros(len(data), len(streams), _DIMENSIONS)
    for column, name in enumerate(streams):
        present = data.present[name]
        scores, loadings = principal_components(model.streams[name].features(data.values[name][present]), _DIMENSIONS)
        spread = loadings.norm(dim=0)
        points[present, column] = scores * spread / spread.norm().clamp_min(1e-30)  # each stream gets an equal say
    return points.flatten(1)
