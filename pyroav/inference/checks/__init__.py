"""Whether a model's Pyro program, its guide and its closed forms agree. No check names a concrete part."""

from functools import partial
from typing import Any

import torch

from pyroav.errors import InputError
from pyroav.inference.checks import e_step, elbo, m_step, predictive, programs
from pyroav.inference.checks.bench import Bench
from pyroav.inference.checks.findings import Finding, Report, attempt, failure
from pyroav.parts import Coupled
from pyroav.parts.coupled import default_dtype, seeded

__all__ = ["Finding", "Report", "check"]


def check(model: Coupled, data: Any = None, seed: int = 0) -> Report:
    """Test a copy of the model in float64, on a few dozen frames of `data` or of its own simulation."""
    if not isinstance(model, Coupled):
        raise InputError(f"expected a model, such as Coupled(...) makes, not {type(model).__name__}")
    with seeded(seed), default_dtype(torch.float64):  # for a program's plain numbers, as in Gamma(5.0, 5.0)
        try:
            bench = Bench.build(model, data)
        except InputError:
            raise
        except Exception as error:
            return Report([failure("program", "model", error)])
        streams, variables = list(bench.data.values), list(bench.model.variables(bench.data.values))
        absent = [name for name in model.streams if name not in streams]
        findings = [
            Finding("program", name, "failed", "model(None, ...) must return its draw")
            if data is None
            else Finding("program", name, "skipped", "the data lack this stream")
            for name in absent
        ]
        for name in streams:
            findings += attempt("program", name, partial(programs.program, bench, name))
        if not Report(findings):
            return Report(findings)  # every other check runs these programs
        for title, test, parts in (
            ("evidence", elbo.evidence, streams),
            ("ELBO", elbo.whole, ["model"]),
            ("E-step", e_step.belief, variables),
            ("E-step", e_step.evidence_for, streams),
            ("E-step", e_step.guide, streams),
            ("estimate", e_step.estimate, streams),
            ("predictive", predictive.moments, [name for name in streams if predictive.applies(bench, name)]),
            ("M-step", m_step.stationarity, variables + streams),
            ("monotonicity", m_step.monotonicity, variables + streams),
            ("statistics", m_step.additivity, variables + streams),
        ):
            for name in parts:
                findings += attempt(title, name, partial(test, bench, name))
    return Report(findings)
