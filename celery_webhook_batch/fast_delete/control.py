"""Celery's `app.control`, with fast delete."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from pathlib import Path

from celery.app.control import Control as CeleryControl

from ..base.encoding import AppId as TaskId
from ..errors import FastDeleteError
from .broker import Broker
from .deletion import Deletion
from .message import QueuedTask
from .move import Move
from .report import Progress, Report, TaskCount
from .restore import restore
from .revocation import Removal, Revocation
from .search import TaskSearch
from .selection import Predicate, Selection

__all__ = ["Control", "QueuedTask"]

logger = logging.getLogger(__name__)

Queues = str | Iterable[str] | None
Ids = TaskId | Iterable[TaskId] | None
File = str | os.PathLike[str]


class Control(CeleryControl):  # type: ignore[misc]
    """Use as `Celery(control="celery_webhook_batch:Control")`, or as `Control(app)`.

    `queue` defaults to every task queue. `mark` records removed tasks and their chains as REVOKED,
    and fails their chords. `revoke` also takes back the matches that workers hold. `progress`
    gets a `Report` after each window.
    """

    def delete_task(
        self,
        task_id: TaskId,
        *,
        queue: Queues = None,
        mark: bool = True,
        revoke: bool = False,
        save: File | None = None,
        progress: Progress | None = None,
    ) -> QueuedTask | None:
        """Remove a queued task and return it, or return `None` if no queue holds it."""
        report = self.delete_tasks(
            ids=[task_id], queue=queue, mark=mark, revoke=revoke, save=save, progress=progress
        )
        return report.sample[0] if report.sample else None

    def delete_by_name(
        self,
        name: str,
        *,
        queue: Queues = None,
        where: Predicate | None = None,
        mark: bool = True,
        revoke: bool = False,
        save: File | None = None,
        progress: Progress | None = None,
    ) -> int:
        """Remove the queued tasks with exactly this name, and return how many."""
        return self.delete_tasks(
            name=name,
            queue=queue,
            where=where,
            mark=mark,
            revoke=revoke,
            save=save,
            progress=progress,
        ).count

    def delete_tasks(
        self,
        *,
        ids: Ids = None,
        name: str | None = None,
        queue: Queues = None,
        where: Predicate | None = None,
        mark: bool = True,
        revoke: bool = False,
        save: File | None = None,
        progress: Progress | None = None,
    ) -> Report:
        """The general form: several ids in one walk, and the full report."""
        path = None if save is None else Path(os.path.expanduser(save))
        selection = Selection.of(ids, name, queue, where)
        deletion = partial(Deletion, mark=mark, save=path)
        return self._take(selection, deletion, "removed", revoke, progress)

    def move_tasks(
        self,
        to: str,
        *,
        ids: Ids = None,
        name: str | None = None,
        queue: Queues = None,
        where: Predicate | None = None,
        revoke: bool = False,
        progress: Progress | None = None,
    ) -> Report:
        """Move the matches, in their order, to the end of the queue `to`."""
        selection = Selection.of(ids, name, queue, where).sparing(to)
        return self._take(
            selection,
            lambda search: nullcontext(Move(search, to.strip())),
            "moved",
            revoke,
            progress,
        )

    def summarize_tasks(
        self,
        name: str | None = None,
        *,
        ids: Ids = None,
        queue: Queues = None,
        where: Predicate | None = None,
        progress: Progress | None = None,
    ) -> list[TaskCount]:
        """How many tasks are queued and held, by queue and name, largest first."""
        with closing(Broker(self.app)) as broker:
            return TaskSearch(broker, Selection.of(ids, name, queue, where), progress).summary()

    def find_tasks(
        self,
        name: str | None = None,
        *,
        ids: Ids = None,
        queue: Queues = None,
        where: Predicate | None = None,
        progress: Progress | None = None,
    ) -> Iterator[QueuedTask]:
        """The queued tasks that match, newest first in each list. Removes nothing."""
        broker = Broker(self.app)
        return _then_close(
            TaskSearch(broker, Selection.of(ids, name, queue, where), progress).queued(), broker
        )

    def find_held(
        self,
        name: str | None = None,
        *,
        ids: Ids = None,
        queue: Queues = None,
        where: Predicate | None = None,
        progress: Progress | None = None,
    ) -> Iterator[QueuedTask]:
        """The matches that workers have prefetched, or hold for their ETA."""
        broker = Broker(self.app)
        return _then_close(
            TaskSearch(broker, Selection.of(ids, name, queue, where), progress).held(), broker
        )

    def task_queues(self) -> list[str]:
        """The queues that are searched when none is named."""
        with closing(Broker(self.app)) as broker:
            return sorted(broker.task_queues())

    def restore_tasks(self, file: File, *, progress: Progress | None = None) -> Report:
        """Put back what `save` wrote."""
        with closing(Broker(self.app)) as broker:
            return restore(broker, Path(os.path.expanduser(file)), progress)

    def _take(
        self,
        selection: Selection,
        make_taker: Callable[[TaskSearch], AbstractContextManager[Removal]],
        verb: str,
        revoke: bool,
        progress: Progress | None,
    ) -> Report:
        if selection.ids is None and selection.name is None:
            raise FastDeleteError("Give a task name or task ids. To empty a queue, use purge().")
        with closing(Broker(self.app)) as broker:
            search = TaskSearch(broker, selection, progress)
            report = search.report
            try:
                try:
                    with make_taker(search) as taker:
                        taker.take_queued(report.add)
                        if revoke:
                            Revocation(search, taker).run()
                        else:
                            report.held = sum(1 for _ in search.held())
                finally:
                    search.show_progress()
            except BaseException as error:
                count = report.count + report.revoked
                if not isinstance(error, Exception):
                    logger.warning("Fast delete stopped early. %d tasks were %s.", count, verb)
                    raise
                is_ours = isinstance(error, FastDeleteError)
                reason = str(error) if is_ours else f"It stopped on {error!r}."
                failure = FastDeleteError(f"{reason} {count:,} tasks were {verb}.")
                failure.removed = count
                raise failure from (error.__cause__ if is_ours else error)
        for warning in report.warnings():
            logger.warning("%s", warning)
        return report


def _then_close(tasks: Iterator[QueuedTask], broker: Broker) -> Iterator[QueuedTask]:
    with closing(broker):
        yield from tasks
