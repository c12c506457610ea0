"""What the checks found, and how it prints."""

import html
import os
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import pyro
import torch

Status = Literal["passed", "failed", "skipped"]
Outcome = tuple[str, Status, str]  # a finding without the name of its check
_LIBRARIES = tuple(folder + os.sep for folder in (*torch.__path__, *pyro.__path__))  # or "pyro" would cover "pyroav"


class Finding(NamedTuple):
    """The outcome of one check of a part, or of one of its parameters, sites or statistics."""

    check: str
    subject: str  # a part, or the dotted name of one of its parameters, sites or statistics
    status: Status
    detail: str

    def __str__(self) -> str:
        return f"{self.check} of {self.subject}: {self.detail}"


def verdict(subject: str, holds: bool, agreement: str, complaint: str) -> Outcome:
    return (subject, "passed", agreement) if holds else (subject, "failed", complaint)


def attempt(check: str, part: str, test: Callable[[], Iterable[Outcome]]) -> list[Finding]:
    """Run one check of one part. An error in the part's code is a failure like any other."""
    findings = []
    try:
        for outcome in test():
            findings.append(Finding(check, *outcome))
    except Exception as error:
        findings.append(failure(check, part, error))
    return findings


def failure(check: str, part: str, error: Exception) -> Finding:
    """An error, with the last line that it passed outside torch and Pyro."""
    places = traceback.extract_tb(error.__traceback__)
    place = [place for place in places if not place.filename.startswith(_LIBRARIES)][-1]
    cause = " ".join(str(error).split("Trace Shapes")[0].split())
    return Finding(
        check, part, "failed", f"{type(error).__name__} in {Path(place.filename).name}, line {place.lineno}: {cause}"
    )


@dataclass(repr=False)
class Report:
    """The findings of `check`. It is true when none is a failure."""

    findings: list[Finding]

    @property
    def failures(self) -> list[Finding]:
        """The findings that failed, in the order of the checks."""
        return [finding for finding in self.findings if finding.status == "failed"]

    @property
    def skipped(self) -> list[Finding]:
        """The findings whose check needs a method that the part lacks."""
        return [finding for finding in self.findings if finding.status == "skipped"]

    def __bool__(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        width = max((len(finding.subject) for finding in self.findings), default=0)
        marks: dict[Status, str] = {"passed": "ok", "failed": "FAILED", "skipped": "skipped"}
        lines = [f"{marks[f.status]:8} {f.check:13} {f.subject:{width}}  {f.detail}" for f in self.findings]
        counts = Counter(finding.status for finding in self.findings)
        return "\n".join([*lines, ", ".join(f"{counts[status]} {status}" for status in marks)])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"
