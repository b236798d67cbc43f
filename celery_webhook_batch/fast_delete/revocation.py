"""Takes back the matches that workers hold.

Workers first forget them, and only then do they leave Redis. If this process dies in between, the
broker delivers them again after its visibility timeout, so none is lost.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Protocol

from ..base.interrupts import uninterrupted
from ..errors import FastDeleteError
from .broker import TaskList
from .deletion import Count
from .message import QueuedTask
from .search import TaskSearch
from .walk import MAX_REMOVALS
from .worker_command import COMMAND

#: In one command. A worker looks through all that it holds for each.
_MOST_TASKS, _MOST_BYTES = 10_000, 32 * 2**20
#: Seconds to wait for any worker, and then for those that have answered once.
_FIRST_WAIT, _LATER_WAIT = 2, 20
_MOST_PASSES = 3


class Removal(Protocol):
    """A deletion or a move."""

    runs_them_later: bool

    def take_queued(self, count: Count) -> None: ...

    def take_held(self, where: TaskList, tasks: Sequence[QueuedTask], count: Count) -> None: ...


class Revocation:
    def __init__(self, search: TaskSearch, taker: Removal) -> None:
        self._search, self._broker, self._report = search, search.broker, search.report
        self._taker = taker
        self._workers: set[str] | None = None
        #: Delivery tags: all that were dealt with, and those that had left Redis by themselves.
        self._seen, self._vanished = set[str](), set[str]()

    def run(self) -> None:
        """After the queues, so that what a worker took from them meanwhile is seen here."""
        for _ in range(_MOST_PASSES):
            seen = len(self._seen)
            for tasks in self._unseen():
                with uninterrupted():
                    self._take_back(tasks)
                self._search.show_progress()
            if len(self._seen) == seen:
                return
            if self._vanished:  # They have run, or a worker that stopped has put them back.
                self._seen -= self._vanished
                self._taker.take_queued(self._count_queued)

    def _unseen(self) -> Iterator[list[QueuedTask]]:
        tasks, size = [], 0
        for task in self._search.held():
            if task.delivery_tag not in self._seen:
                self._seen.add(task.delivery_tag)
                tasks.append(task)
                size += len(task.raw)
                if len(tasks) >= _MOST_TASKS or size >= _MOST_BYTES:
                    yield tasks
                    tasks, size = [], 0
        if tasks:
            yield tasks

    def _count_queued(self, task: QueuedTask) -> None:
        self._has_turned_up(task)
        self._report.add(task)

    def _has_turned_up(self, task: QueuedTask) -> None:
        if task.delivery_tag in self._vanished:
            self._vanished.remove(task.delivery_tag)
            self._report.held -= 1
            self._report.started -= 1

    def _take_back(self, tasks: list[QueuedTask]) -> None:
        report, by_list = self._report, defaultdict(list)
        dropped, started = self._ask_workers([task.delivery_tag for task in tasks])
        # What no worker dropped may be running in one that is too busy to answer.
        takes_the_rest = not (
            report.unable_workers or (self._taker.runs_them_later and report.silent_workers)
        )
        for task in self._broker.newest_first(tasks):
            self._has_turned_up(task)
            report.held += 1
            if task.delivery_tag in started:
                report.started += 1
            elif task.delivery_tag in dropped or takes_the_rest:
                by_list[self._broker.list_for(task)].append(task)
        portions = [
            (where, its[start : start + MAX_REMOVALS])
            for where, its in by_list.items()
            for start in range(0, len(its), MAX_REMOVALS)
        ]
        try:
            while portions:
                self._take(*portions[0], dropped)
                portions.pop(0)
        except BaseException:
            self._put_back(portions, dropped)
            raise

    def _take(self, where: TaskList, tasks: list[QueuedTask], dropped: set[str]) -> None:
        def count(task: QueuedTask) -> None:
            left.remove(task.delivery_tag)
            self._report.revoked += 1
            self._report.unconfirmed += task.delivery_tag not in dropped

        left = {task.delivery_tag for task in tasks}
        self._taker.take_held(where, tasks, count)
        self._vanished |= left
        self._report.started += len(left)

    def _put_back(
        self, portions: list[tuple[TaskList, list[QueuedTask]]], dropped: set[str]
    ) -> None:
        """Workers have forgotten these, so they would wait for the visibility timeout."""
        with suppress(FastDeleteError):
            for where, tasks in portions:
                if forgotten := [task for task in tasks if task.delivery_tag in dropped]:
                    self._broker.remove_held(forgotten, where.name, [one.raw for one in forgotten])

    def _ask_workers(self, tags: list[str]) -> tuple[set[str], set[str]]:
        """The tags that they dropped, and those that have started."""
        known = self._broker.known_workers()
        if self._workers is None:
            answers = self._broadcast([], _FIRST_WAIT, len(known))
            self._report.unable_workers = sorted(one for one in answers if "error" in answers[one])
            self._workers = set(answers)
        wait = _LATER_WAIT if self._workers else 0
        # Only to those, so that none that answers late is taken for one of them.
        answers = self._broadcast(tags, wait, len(self._workers), sorted(self._workers))
        if known - self._workers and self._workers:  # A busy one drops them when it gets to it.
            self._broadcast(tags, 0, 0, sorted(known - self._workers))
        self._workers = set(answers)
        self._report.silent_workers = sorted(known - self._workers)
        return (
            {tag for one in answers.values() for tag in one.get("dropped", ())},
            {tag for one in answers.values() for tag in one.get("started", ())},
        )

    def _broadcast(
        self, tags: list[str], wait: float, expected: int, to: list[str] | None = None
    ) -> dict[str, Any]:
        try:
            replies = self._broker.celery_app.control.broadcast(
                COMMAND,
                {"tags": tags},
                destination=to or None,
                reply=bool(wait),
                timeout=wait,
                limit=expected or None,
            )
        except Exception as error:
            raise FastDeleteError(f"Could not reach the workers: {error}.") from error
        return {name: answer for reply in replies or () for name, answer in reply.items()}
