"""The default start: cluster the frames by every stream at once, and let each part begin from the clusters."""

import torch

from pyroav.errors import InputError
from pyroav.parts import Coupled, Frames
from pyroav.parts.clustering import k_means
from pyroav.parts.sprite import principal_components

_DIMENSIONS = 12


@torch.no_grad()
def initialise(model: Coupled, data: Frames) -> None:
    """Start every parameter that is not frozen. It draws from torch's generator, so `fit` seeds it."""
    if len(data) < model.state.size:
        raise InputError(f"{len(data)} frames are too few to learn {model.state.size} states")
    seen = {name: (data.present[name], values[data.present[name]]) for name, values in data.values.items()}
    points = model.started.new_zeros(len(data), len(seen), _DIMENSIONS)
    for column, (name, (present, observed)) in enumerate(seen.items()):
        scores, loadings = principal_components(model.streams[name].features(observed), _DIMENSIONS)
        spread = loadings.norm(dim=0)
        points[present, column] = scores * spread / spread.norm().clamp_min(1e-30)  # each stream gets an equal say
    belief = torch.nn.functional.one_hot(k_means(points.flatten(1), model.state.size), model.state.size).to(points)
    model.state.initialise(belief, data.lengths)
    for name, (present, observed) in seen.items():
        model.streams[name].initialise(observed, belief[present])
    model.started.fill_(1)
