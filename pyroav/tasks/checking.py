"""Checking a model on files and recordings."""

import copy
from typing import Any

from pyroav.enhancer.talker import Talker
from pyroav.inference import checks
from pyroav.parts import Coupled
from pyroav.tasks.training import enrolment


def check(model: Coupled, data: Any = None, seed: int = 0) -> checks.Report:
    """Whether a model's Pyro program, guide and closed forms agree. The model is left as it was.

    The report prints as a table, is true when nothing failed, and names the part and parameter of each failure.

    Args:
        data: clips, as for `fit`. By default they are simulated from the model.
        seed: fixes the point at which the model is tested, and every draw.
    """
    if data is not None and isinstance(model, Coupled):
        data = enrolment(copy.deepcopy(model), data)
    return checks.check(model.in_noise(4) if isinstance(model, Talker) else model, data, seed)
