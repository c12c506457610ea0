"""Checking a model on files and recordings."""

import copy
from typing import Any

from pyroav.enhancer.talker import Model, holder
from pyroav.inference import checks
from pyroav.tasks.training import enrolment


def check(model: Model, data: Any = None, seed: int = 0) -> checks.Report:
    """Whether a model's Pyro program, guide and closed forms agree. The model is left as it was.

    The report prints as a table, is true when nothing failed, and names the part and parameter of each failure.

    Args:
        data: clips, as for `fit`. By default they are simulated from the model.
        seed: fixes the point at which the model is tested, and every draw.
    """
    coupled = holder(model).coupled
    return checks.check(coupled, None if data is None else enrolment(copy.deepcopy(model), data), seed)
