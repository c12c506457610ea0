"""k-means, which starts both the speech states and the noise states."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

_CANDIDATES = 8
_LLOYD_STEPS = 15


def k_means(points: Float[Tensor, "points dimensions"], clusters: int) -> Int[Tensor, " points"]:
    """Lloyd's algorithm from greedy k-means++ seeds, on the points' device. Clusters may be left empty."""
    centres = points.new_empty(clusters, points.shape[1])
    centres[0] = points[torch.randint(len(points), ())]
    nearest = (points - centres[0]).square().sum(1)
    for number in range(1, clusters):
        candidates = points[(nearest + 1e-20).multinomial(_CANDIDATES, replacement=True)]
        distances = torch.minimum(nearest, torch.cdist(candidates, points).square())
        best = distances.sum(1).argmin()
        centres[number], nearest = candidates[best], distances[best]
    for _ in range(_LLOYD_STEPS):
        labels = torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2).argmin(1)
        counts = labels.bincount(minlength=clusters)[:, None]
        centres = torch.where(counts > 0, torch.zeros_like(centres).index_add_(0, labels, points) / counts, centres)
    return labels
