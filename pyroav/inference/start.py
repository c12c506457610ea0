"""The default start: cluster the frames by every stream at once, and let each part begin from the clusters."""

import torch
from jaxtyping import Int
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
    if len(data) < model.state.size:
        raise InputError(f"{len(data)} frames are too few to learn {model.state.size} states")
    labels = _cluster(model, data) if labels is None else labels
    _check(labels, len(data), model.state.size)
    belief = torch.nn.functional.one_hot(labels.to(data.index), model.state.size).to(model.started)
    model.state.initialise(belief, data.lengths)
    for name, present in data.present.items():
        model.streams[name].initialise(data.values[name][present], belief[present])
    model.started.fill_(1)


def initialise_from_sample(corpus: Corpus, labels: Int[Tensor, " frames"] | None = None) -> None:
    """As `initialise`, from the corpus's sample. `labels` cover all the frames."""
    model, sample = corpus.model, corpus.sample
    if labels is not None:
        _check(labels, corpus.frames, model.state.size)
        labels = labels.to(sample.index.device)[sample.index]
    initialise(model, sample, labels)


def _check(labels: Tensor, frames: int, states: int) -> None:
    if labels.shape != (frames,) or labels.is_floating_point() or not 0 <= labels.min() <= labels.max() < states:
        raise InputError(f"a start needs a state from 0 to {states - 1} for each of {frames} frames")


def _cluster(model: Coupled, data: Frames) -> Int[Tensor, " frames"]:
    """It draws from torch's generator, so `fit` seeds it."""
    points = model.started.new_zeros(len(data), len(data.values), _DIMENSIONS)
    for column, (name, present) in enumerate(data.present.items()):
        scores, loadings = principal_components(model.streams[name].features(data.values[name][present]), _DIMENSIONS)
        spread = loadings.norm(dim=0)
        points[present, column] = scores * spread / spread.norm().clamp_min(1e-30)  # each stream gets an equal say
    return k_means(points.flatten(1), model.state.size)
