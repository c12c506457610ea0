"""The processes that share a fit, each with its own clips."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from torch import distributed

from pyroav.errors import InputError
from pyroav.inference.nested import copied_to

Item = TypeVar("Item")
_PATIENCE = timedelta(hours=6)  # for a worker with more to decode; one that dies closes its connections at once
_LOST = "another worker has died, or the job was stopped"


@dataclass(frozen=True)
class Workers:
    """This process's place among them. By default it is alone. All must call `gather` and `first` in the same order."""

    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, clips: Sequence[Item]) -> list[Item]:
        """This worker's run of the clips. Taken by rank, the runs keep the clips' order."""
        if len(clips) < self.count:
            raise InputError(f"{self.count} workers need at least as many clips, and there are {len(clips)}")
        return list(clips[self.rank * len(clips) // self.count : (self.rank + 1) * len(clips) // self.count])

    def gather(self, item: Item) -> list[Item]:
        """Every worker's item, by rank. Tensors in lists and dicts travel, and arrive, on the CPU."""
        if self.count == 1:
            return [item]
        items: list[Any] = [None] * self.count
        try:
            distributed.all_gather_object(items, copied_to(item, "cpu"))
        except RuntimeError as error:
            raise InputError(_LOST) from error
        return items

    def first(self, item: Item) -> Item:
        """The leading worker's item."""
        return self.gather(item if self.leads else None)[0]  # type: ignore[return-value]


ALONE = Workers()


@contextmanager
def joined() -> Iterator[Workers]:
    """The workers that torchrun started, or else this process alone.

    If any fails, one on each machine raises `InputError` with the first cause, and the rest exit without a word.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ALONE
        return
    try:
        store, rank, count = next(distributed.rendezvous("env://", timeout=timedelta(minutes=10)))
        store = distributed.PrefixStore(f"pyroav {os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
        distributed.init_process_group("gloo", store=store, rank=rank, world_size=count, timeout=_PATIENCE)
    except (ValueError, RuntimeError) as error:
        advice = "" if "GLOO_SOCKET_IFNAME" in os.environ else "; between machines, set GLOO_SOCKET_IFNAME on each"
        raise InputError(f"WORLD_SIZE is set, but the workers could not meet: {error}{advice}") from error
    try:
        yield Workers(rank, count)
    except (InputError, SystemExit) as error:  # torchrun ends the others with SIGTERM when one has gone
        cause = str(error) if isinstance(error, InputError) else _LOST
        with suppress(distributed.DistError):  # the machine that held the store may be the one that went
            cause = store.compare_set("cause", "", cause).decode()
            if store.add(f"told on machine {os.environ.get('GROUP_RANK')}", 1) > 1:
                raise SystemExit(1) from None
        raise InputError(cause) from error
    finally:
        distributed.destroy_process_group()
