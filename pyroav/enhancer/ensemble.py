"""Two refiners that train side by side, and whose gains are averaged."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from jaxtyping import Float
from torch import Tensor

from pyroav.enhancer import remixing
from pyroav.enhancer.bands import Bands
from pyroav.enhancer.recipe import Request
from pyroav.enhancer.refiner import Cues, Refiner
from pyroav.enhancer.remixing import Material

MEMBERS = 2
Result = TypeVar("Result")


class Ensemble:
    def __init__(self, typical: Float[Tensor, " bands"], request: Request) -> None:
        self.refiners = [Refiner(typical).to(request.device) for _ in range(MEMBERS)]
        self.request, self.interrupted = request, threading.Event()

    def train(self, voices: Sequence[Material], noises: Sequence[Material], span: tuple[float, float]) -> None:
        """Each member practises on its own noise."""
        seeds, steps = torch.randint(1 << 31, (MEMBERS,)).tolist(), self.request.recipe.steps

        def carry_on(done: float) -> bool:
            self.request.report(done)
            return not self.interrupted.is_set()

        self._side_by_side(
            lambda one: remixing.train(self.refiners[one], voices, noises[one], steps, span, seeds[one], carry_on)
        )

    def gain(self, bands: Bands, cues: Cues) -> Bands:
        return torch.stack(self._side_by_side(lambda one: self.refiners[one].gain(bands, cues))).mean(0)

    def _side_by_side(self, work: Callable[[int], Result]) -> list[Result]:
        """One core each. Sharing a refiner's small operations between cores gains little, and stalls a busy machine."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        with ThreadPoolExecutor(MEMBERS) as pool:
            try:
                return list(pool.map(work, range(MEMBERS)))
            except BaseException:
                self.interrupted.set()  # or Ctrl-C would wait for the round to end
                raise
            finally:
                torch.set_num_threads(threads)
