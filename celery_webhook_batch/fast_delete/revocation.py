"""Takes back the matching tasks that workers have fetched and not started (`revoke=True`).

Workers first drop the tasks from memory, and only then are the tasks removed from Redis. If this
process dies in between, the broker delivers them again after its visibility timeout, so none is
lost.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Protocol

from ..base.interrupts import uninterrupted
from ..errors import FastDeleteError
from .broker import TaskList
from .deletion import OnRemoved
from .message import QueuedTask
from .search import TaskSearch
from .walk import MAX_REMOVALS
from .worker_command import COMMAND

#: The limits on the tasks of one control command. They are high, since a worker looks through
#: everything that it holds for each command.
_MAX_TASKS, _MAX_BYTES = 10_000, 32 * 2**20
#: Seconds to wait for the workers' first answers, and for later answers of the same workers.
_FIRST_WAIT, _LATER_WAIT = 2, 20
_MAX_PASSES = 3


class Removal(Protocol):
    """A way to take matching tasks out of the broker's queues: a `Deletion` or a `Move`."""

    #: Whether the removed tasks will still run, from another queue.
    requeues_tasks: bool

    def remove_queued(self, on_removed: OnRemoved) -> None:
        """Delete or move the matching tasks that are in the queues."""

    def remove_held(
        self, task_list: TaskList, tasks: Sequence[QueuedTask], on_removed: OnRemoved
    ) -> None:
        """Delete or move tasks that workers have fetched from `task_list` and not acknowledged."""


class Revocation:
    """Deletes or moves the matching tasks that workers have fetched and not yet started.

    The workers are first asked to forget the tasks, so that they do not run them.
    """

    def __init__(self, search: TaskSearch, removal: Removal) -> None:
        self._search, self._broker, self._report = search, search.broker, search.report
        self._removal = removal
        self._workers: set[str] | None = None
        #: The delivery tags of the tasks that were handled, and of the tasks among them that had
        #: already left Redis's unacknowledged messages when they were to be removed.
        self._seen, self._vanished = set[str](), set[str]()

    def run(self) -> None:
        """Delete or move the matching tasks that workers have fetched and not yet started.

        The search is repeated until it finds no new task, up to a few times. Call this method after
        removing the matching tasks from the queues, so that it finds the tasks that workers fetched
        during that removal.
        """
        for _ in range(_MAX_PASSES):
            seen = len(self._seen)
            for tasks in self._unseen_chunks():
                with uninterrupted():
                    self._take_back(tasks)
                self._search.show_progress()
            if len(self._seen) == seen:
                return
            if self._vanished:  # These tasks have run, or a stopping worker queued them again.
                self._seen -= self._vanished
                self._removal.remove_queued(self._count_queued)

    def _unseen_chunks(self) -> Iterator[list[QueuedTask]]:
        """Yield, in chunks, the matching tasks that workers have fetched and not acknowledged.

        A task that an earlier call yielded is skipped while its delivery tag is in `self._seen`.
        """
        tasks, size = [], 0
        for task in self._search.held():
            if task.delivery_tag not in self._seen:
                self._seen.add(task.delivery_tag)
                tasks.append(task)
                size += len(task.raw)
                if len(tasks) >= _MAX_TASKS or size >= _MAX_BYTES:
                    yield tasks
                    tasks, size = [], 0
        if tasks:
            yield tasks

    def _count_queued(self, task: QueuedTask) -> None:
        self._uncount_if_reappeared(task)
        self._report.add(task)

    def _uncount_if_reappeared(self, task: QueuedTask) -> None:
        """Remove the task from the report's counts if it was wrongly counted as started.

        A task counts as started if it left Redis's unacknowledged messages before it could be
        removed. If a worker now holds the task again, then the task had only been put back in its
        queue.
        """
        if task.delivery_tag in self._vanished:
            self._vanished.remove(task.delivery_tag)
            self._report.held -= 1
            self._report.started -= 1

    def _take_back(self, tasks: list[QueuedTask]) -> None:
        """Ask workers to forget tasks that they have fetched, then delete or move those tasks.

        A task that has started is left alone. A task that no worker's answer mentions is normally
        removed, but it is left alone in two cases. One is that some worker does not have this
        package loaded. The other is that this is a move and some worker did not answer, since that
        worker may be running the task.
        """
        report, by_list = self._report, defaultdict(list)
        dropped, started = self._ask_workers([task.delivery_tag for task in tasks])
        # A task that no worker dropped may be running in a worker that is too busy to answer.
        removes_unconfirmed = not (
            report.unable_workers or (self._removal.requeues_tasks and report.silent_workers)
        )
        for task in self._broker.newest_first(tasks):
            self._uncount_if_reappeared(task)
            report.held += 1
            if task.delivery_tag in started:
                report.started += 1
            elif task.delivery_tag in dropped or removes_unconfirmed:
                by_list[self._broker.list_for(task)].append(task)
        chunks = [
            (task_list, list_tasks[start : start + MAX_REMOVALS])
            for task_list, list_tasks in by_list.items()
            for start in range(0, len(list_tasks), MAX_REMOVALS)
        ]
        try:
            while chunks:
                self._remove_chunk(*chunks[0], dropped)
                chunks.pop(0)
        except BaseException:
            self._put_back(chunks, dropped)
            raise

    def _remove_chunk(
        self, task_list: TaskList, tasks: list[QueuedTask], dropped: set[str]
    ) -> None:
        """Delete or move one chunk of tasks that workers held, and count the outcome in the report.

        `dropped` has the delivery tags of the tasks that workers confirmed they had dropped.
        """

        def on_removed(task: QueuedTask) -> None:
            not_removed.remove(task.delivery_tag)
            self._report.revoked += 1
            self._report.unconfirmed += task.delivery_tag not in dropped

        not_removed = {task.delivery_tag for task in tasks}
        self._removal.remove_held(task_list, tasks, on_removed)
        self._vanished |= not_removed
        self._report.started += len(not_removed)

    def _put_back(self, chunks: list[tuple[TaskList, list[QueuedTask]]], dropped: set[str]) -> None:
        """Return tasks to the front of their queues after a delete or a move has failed.

        Only the tasks whose delivery tags are in `dropped` are returned. Workers have already
        forgotten those tasks, which would otherwise not run until the broker's visibility timeout.
        """
        with suppress(FastDeleteError):
            for task_list, tasks in chunks:
                if forgotten := [task for task in tasks if task.delivery_tag in dropped]:
                    self._broker.remove_held(
                        forgotten, task_list.name, [task.raw for task in forgotten]
                    )

    def _ask_workers(self, tags: list[str]) -> tuple[set[str], set[str]]:
        """Ask the workers to drop the tasks with these delivery tags.

        Return (the tags of the tasks that were dropped, the tags of the tasks that have started).
        """
        known = self._broker.known_workers()
        if self._workers is None:
            answers = self._broadcast([], _FIRST_WAIT, len(known))
            self._report.unable_workers = sorted(
                name for name in answers if "error" in answers[name]
            )
            self._workers = set(answers)
        wait = _LATER_WAIT if self._workers else 0
        # Ask only the workers that have answered before. Otherwise a late answer of another worker
        # would count as one of the expected answers.
        answers = self._broadcast(tags, wait, len(self._workers), sorted(self._workers))
        if known - self._workers and self._workers:  # A busy worker drops the tasks once it can.
            self._broadcast(tags, 0, 0, sorted(known - self._workers))
        self._workers = set(answers)
        self._report.silent_workers = sorted(known - self._workers)
        return (
            {tag for answer in answers.values() for tag in answer.get("dropped", ())},
            {tag for answer in answers.values() for tag in answer.get("started", ())},
        )

    def _broadcast(
        self, tags: list[str], wait: float, expected: int, to: list[str] | None = None
    ) -> dict[str, Any]:
        """Send workers the command to forget the tasks whose delivery tags are in `tags`.

        Return the answers by worker name. The wait for answers ends after `wait` seconds, or as
        soon as `expected` answers have arrived. `to` names the workers to ask; the default is all
        workers.
        """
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
