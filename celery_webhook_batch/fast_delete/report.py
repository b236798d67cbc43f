"""The report of what a search, a delete, a move or a restore of tasks has done."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .message import QueuedTask

_SAMPLE_SIZE, _MAX_NAMED_WORKERS = 5, 10


@dataclass
class Report:
    """The counts of a search, a delete, a move or a restore. They are updated while it runs."""

    #: How many messages there are to look at, and how many have been looked at so far.
    total: int = 0
    scanned: int = 0
    #: How many queued tasks were found, removed, moved or restored, by queue.
    queues: Counter[str] = field(default_factory=Counter)
    #: The first few tasks that were found, removed or moved.
    sample: list[QueuedTask] = field(default_factory=list)
    #: How many matching tasks workers had already fetched. These tasks are in no queue.
    held: int = 0
    #: How many of the `held` tasks were taken back from the workers.
    revoked: int = 0
    #: How many of the `held` tasks had already started, and so could not be taken back.
    started: int = 0
    #: How many of the `revoked` tasks no worker confirmed that it had dropped.
    unconfirmed: int = 0
    #: The workers that are registered in Redis, but did not answer the command to drop tasks.
    silent_workers: list[str] = field(default_factory=list)
    #: The workers that do not know that command, since they lack this package.
    unable_workers: list[str] = field(default_factory=list)
    #: How many removed tasks could not be marked as revoked, since the result backend failed.
    unmarked: int = 0
    #: How many messages could not be checked for their name. Celery's old protocol 1 has the name
    #: in the body, which `accept_content` may forbid decoding.
    unreadable: int = 0
    #: Maps real name to `shadow` name, for tasks that did not match because only their shadow (the
    #: name that logs show) is the name that was asked for.
    shadowed: dict[str, str] = field(default_factory=dict)
    #: Whether the restored file lacks its last line, and so may be incomplete.
    cut_short: bool = False

    @property
    def count(self) -> int:
        """Return how many queued tasks were found, removed, moved or restored in all."""
        return self.queues.total()

    def add(self, task: QueuedTask) -> None:
        """Count one more queued task, and add it to `sample` unless that list is full."""
        self.queues[task.queue] += 1
        if len(self.sample) < _SAMPLE_SIZE:
            self.sample.append(task)

    def warnings(self, revoke_option: str = "revoke=True") -> Iterator[str]:
        """Yield a message for each thing that was left undone or is uncertain.

        `revoke_option` is how the messages spell the option that takes tasks back from workers.
        """
        if left := self.held - self.revoked - self.started:
            advice = f"Use {revoke_option} to take back any that have not started."
            if self.unable_workers:
                advice = (
                    f"Install this package on {_list_workers(self.unable_workers)}, or stop "
                    "those workers, and run this again."
                )
            elif self.silent_workers:
                advice = (
                    "They were left alone, so that none runs twice: "
                    f"{_list_workers(self.silent_workers)} did not answer."
                )
            yield f"Workers already hold {left:,} more, which will run. {advice}"
        if self.started:
            yield f"{self.started:,} were already in a worker's pool, and were not stopped."
        if self.unconfirmed:
            silent = (
                self.silent_workers
                and f" No answer came from {_list_workers(self.silent_workers)}."
            )
            yield (
                f"No worker that answered was holding {self.unconfirmed:,} of those taken back. "
                f"If the worker that held them is dead, that is final. "
                f"If it is alive, it may still run them.{silent or ''}"
            )
        if self.cut_short:
            yield (
                "The file ends early. Either the delete that wrote it was killed, or this copy is "
                "incomplete."
            )
        if self.unmarked:
            yield f"The result backend failed, so {self.unmarked:,} were not marked as revoked."
        if self.unreadable:
            yield (
                f"{self.unreadable:,} messages were left unchecked: their names are in bodies "
                "that accept_content does not allow."
            )
        for name, shadow in sorted(self.shadowed.items())[:_SAMPLE_SIZE]:
            yield (
                f"Logs show some {name!r} tasks under the shadow name {shadow!r}, which does not "
                "count as a match. To select only those, give fast-delete "
                f"--name {shlex.quote(name)} --shadow {shlex.quote(shadow)}"
            )


Progress = Callable[[Report], object]


class TaskCount(NamedTuple):
    """The number of tasks with one name in one queue.

    `queued` counts the tasks that are still in the queue. `held` counts the tasks that workers have
    fetched and not yet acknowledged.
    """

    queue: str
    name: str | None
    queued: int
    held: int


def _list_workers(workers: list[str]) -> str:
    """Join the first few workers' names with commas, and say how many others there are."""
    others = len(workers) - _MAX_NAMED_WORKERS
    return ", ".join(workers[:_MAX_NAMED_WORKERS]) + (
        f" and {others:,} others" if others > 0 else ""
    )
