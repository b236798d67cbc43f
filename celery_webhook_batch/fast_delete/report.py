"""What a search, a delete, a move or a restore has done."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .message import QueuedTask

_SAMPLE, _NAMED_WORKERS = 5, 10


@dataclass
class Report:
    """It is kept up to date while the work goes on."""

    total: int = 0
    scanned: int = 0
    #: Queued tasks that were found, removed, moved or restored, for each queue.
    queues: Counter[str] = field(default_factory=Counter)
    #: The first few of them.
    sample: list[QueuedTask] = field(default_factory=list)
    #: Matches that workers had taken, which are in no queue.
    held: int = 0
    #: Of `held`, those that were taken back, and those that it was too late for.
    revoked: int = 0
    started: int = 0
    #: Of `revoked`, those that no worker that answered was holding.
    unconfirmed: int = 0
    #: Workers that Redis knows of and that did not answer; and those that lack our command.
    silent_workers: list[str] = field(default_factory=list)
    unable_workers: list[str] = field(default_factory=list)
    #: Removed, but the result backend could not be told.
    unmarked: int = 0
    #: Protocol 1 messages whose name is in a body that `accept_content` forbids reading.
    unreadable: int = 0
    #: By their real name: the shadow of tasks that did not match, where it is the name asked for.
    shadowed: dict[str, str] = field(default_factory=dict)
    #: The file that was restored lacks its last line.
    cut_short: bool = False

    @property
    def count(self) -> int:
        return self.queues.total()

    def add(self, task: QueuedTask) -> None:
        self.queues[task.queue] += 1
        if len(self.sample) < _SAMPLE:
            self.sample.append(task)

    def warnings(self, revoke_option: str = "revoke=True") -> Iterator[str]:
        if left := self.held - self.revoked - self.started:
            advice = f"Use {revoke_option} to take back any that have not started."
            if self.unable_workers:
                advice = (
                    f"Install this package on {_some(self.unable_workers)}, or stop "
                    "those workers, and run this again."
                )
            elif self.silent_workers:
                advice = (
                    f"They were left, so that none runs twice: {_some(self.silent_workers)} "
                    "did not answer."
                )
            yield f"Workers already hold {left:,} more, which will run. {advice}"
        if self.started:
            yield f"{self.started:,} were already in a worker's pool, and were not stopped."
        if self.unconfirmed:
            silent = self.silent_workers and f" No answer came from {_some(self.silent_workers)}."
            yield (
                f"No worker that answered was holding {self.unconfirmed:,} of those taken back. "
                f"If theirs is dead, that is final; if it is alive, it may run them.{silent or ''}"
            )
        if self.cut_short:
            yield "The file ends early. Either its delete was killed, or this copy is not whole."
        if self.unmarked:
            yield f"The result backend failed, so {self.unmarked:,} were not marked as revoked."
        if self.unreadable:
            yield (
                f"{self.unreadable:,} messages were left unchecked: their names are in bodies "
                "that accept_content does not allow."
            )
        for name, shadow in sorted(self.shadowed.items())[:_SAMPLE]:
            yield (
                f"Logs show some {name!r} tasks under the shadow name {shadow!r}, which does not "
                "count as a match. To select only those, give fast-delete "
                f"--name {shlex.quote(name)} --shadow {shlex.quote(shadow)}"
            )


Progress = Callable[[Report], object]


class TaskCount(NamedTuple):
    queue: str
    name: str | None
    queued: int
    held: int


def _some(workers: list[str]) -> str:
    others = len(workers) - _NAMED_WORKERS
    return ", ".join(workers[:_NAMED_WORKERS]) + (f" and {others:,} others" if others > 0 else "")
