"""Two refiners that train side by side, and whose gains are averaged."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from jaxtyping import Float
from threadpoolctl import threadpool_limits
from torch import Tensor

from pyroav.enhancer import remixing
from pyroav.enhancer.bands import Bands, Spectrum
from pyroav.enhancer.refiner import Cues, Refiner

MEMBERS = 2
Result = TypeVar("Result")


def _side_by_side(work: Callable[[int], Result]) -> list[Result]:
    """One core each. Sharing a refiner's small operations between cores gains little, and stalls a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(MEMBERS) as pool:
            return list(pool.map(work, range(MEMBERS)))
    finally:
        torch.set_num_threads(threads)


class Ensemble:
    def __init__(self, typical: Float[Tensor, " bands"]) -> None:
        self.refiners = [Refiner(typical) for _ in range(MEMBERS)]

    def train(
        self, voices: Sequence[remixing.Voice], noises: Sequence[Spectrum], steps: int, span: tuple[float, float]
    ) -> None:
        """Each member practises on its own noise."""
        seeds = torch.randint(1 << 31, (MEMBERS,)).tolist()
        _side_by_side(lambda one: remixing.train(self.refiners[one], voices, noises[one], steps, span, seeds[one]))

    def gain(self, bands: Bands, cues: Cues) -> Bands:
        return torch.stack(_side_by_side(lambda one: self.refiners[one].gain(bands, cues))).mean(0)
