"""Keeping a fit between passes, and taking it up again exactly where it stood."""

import hashlib
import linecache
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from inspect import isfunction
from typing import Any, Protocol

import torch
from pyro.optim import PyroOptim
from torch import Tensor

from pyroav.inference.corpus import Corpus
from pyroav.inference.nested import copied_to, leaves
from pyroav.inference.passes import Position
from pyroav.inference.result import Step
from pyroav.inference.survey import Evidence, Survey
from pyroav.inference.svi import Stepper


class Store(Protocol):
    """Holds one fit as a series of records, each made of tensors, numbers and containers. Only the leader uses it."""

    def is_due(self) -> bool: ...

    def write(self, key: str, records: Iterable[Any]) -> None: ...

    def read(self, key: str) -> Iterator[Any]:
        """The records that were written under this key; none if it holds no fit, or another."""
        ...


def fingerprint(corpus: Corpus, request: Any) -> str:
    """Changes with all that decides a fit: every worker's frames, the model's values and code, and the request."""
    model, digest = corpus.model, hashlib.sha256()

    def add(*values: Any) -> None:
        for value in leaves(values):
            if isinstance(value, Tensor):
                digest.update(value.detach().cpu().contiguous().numpy().tobytes())
            elif isinstance(value, PyroOptim):
                add(vars(value))
            else:
                digest.update(repr(_source(value) if isfunction(value) else value).encode())

    add(request, model.started.device.type, model.trainable, float(model.log_prior().detach()))
    for name, part in model.named_modules():
        settings = {key: value for key, value in vars(part).items() if isinstance(value, int | float | str | tuple)}
        methods = [value for kind in type(part).__mro__ for value in vars(kind).values() if isfunction(value)]
        add(
            name,
            type(part).__name__,
            [value for key, value in settings.items() if not key.startswith("_") and key != "program_analysis"],
        )
        add(list({method.__code__.co_filename: method for method in methods}.values()))
    add([*model.parameters(), *model.buffers()])
    for _, chunk in corpus.chunks():
        add(chunk.lengths, chunk.values, chunk.present, chunk.inputs)
    return hashlib.sha256("".join(corpus.workers.gather(digest.hexdigest())).encode()).hexdigest()


def _source(function: Any) -> list[str]:
    """The whole file or notebook cell, because a function's constants and helpers count too."""
    linecache.checkcache(file := function.__code__.co_filename)
    return linecache.getlines(file)


@dataclass
class Resumable:
    """A fit between passes. The first record is its state, and each later one a chunk's evidence from every worker."""

    store: Store | None
    key: str
    position: Position
    stepper: Stepper | None
    history: list[Step]
    searched: int = 0  # how many of its first steps were EM's search

    def keep_if_due(self) -> None:
        workers = self.position.corpus.workers
        if self.store is None or not workers.first(self.store.is_due()):
            return
        records = (copied_to(record, "cpu") for record in self._records())
        if workers.leads:
            self.store.write(self.key, records)
        for _ in records:  # the others only hand in their evidence
            pass

    def _records(self) -> Iterator[Any]:
        at, corpus, device = self.position, self.position.corpus, self.position.corpus.data.index.device
        rounds = max(corpus.workers.gather(len(corpus.groups))) if at.survey else 0
        yield {
            "model": dict(corpus.model.state_dict()),
            "stepper": self.stepper and self.stepper.state_dict(),
            "position": (at.steps, at.gain, at.running),
            "history": [tuple(step) for step in self.history],
            "searched": self.searched,
            "chance": torch.get_rng_state(),
            "device chance": None if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device),
            "rounds": rounds,
        }
        if survey := at.survey:
            # The spectra could be solved for from the state's evidence, so it is kept only where it was drawn.
            drawn = not all(corpus.model.streams[name].has_closed_form("evidence") for name in corpus.seen)
            # A Gaussian variable's would give its stream's frames back, so it is never kept.
            variables = corpus.model.variables()
            kept = [name for name in survey.evidence if variables[name].is_discrete and (name != "state" or drawn)]
            evidence = ({name: survey.evidence[name][rows] for name in kept} for rows, _ in corpus.chunks())
            for _ in range(rounds):
                yield corpus.workers.gather(next(evidence, None))

    def resume(self) -> bool:
        """Take up the stored fit, if there is one like this."""
        at, corpus, device = self.position, self.position.corpus, self.position.corpus.data.index.device
        workers = corpus.workers
        records: Iterator[Any] = self.store.read(self.key) if self.store and workers.leads else iter(())
        if self.store is None or (state := workers.first(next(records, None))) is None:
            return False
        corpus.model.load_state_dict(state["model"])
        if self.stepper:
            self.stepper.load_state_dict(state["stepper"])
        at.steps, at.gain, at.running = copied_to(state["position"], device)
        self.history += [Step(*step) for step in state["history"]]
        self.searched = state["searched"]
        shares = (workers.first(next(records, []))[workers.rank] for _ in range(state["rounds"]))

        def evidence_on(rows: slice) -> Evidence:
            evidence = {name: table.to(device) for name, table in next(shares).items()}
            for _ in shares if rows.stop == len(corpus.data) else ():  # other workers may have more chunks
                pass
            return evidence

        at.survey = Survey.recalled(corpus, evidence_on) if state["rounds"] else None
        torch.set_rng_state(state["chance"])
        if device.type != "cpu":
            torch.get_device_module(device).set_rng_state(state["device chance"], device)
        if workers.leads:
            logging.getLogger("pyroav").warning("Resuming the fit after pass %d.", len(self.history) - 1)
        return True
