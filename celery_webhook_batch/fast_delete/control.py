"""Celery's `app.control`, with fast delete."""

import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from celery.app.control import Control as CeleryControl

from ..base.encoding import AppId as TaskId
from ..errors import FastDeleteError
from .broker import Broker
from .job import Job, Progress, Report
from .message import QueuedTask
from .restore import restore
from .selection import Predicate, Selection

__all__ = ["Control", "QueuedTask"]

logger = logging.getLogger(__name__)

Queues = str | Iterable[str] | None
Ids = TaskId | Iterable[TaskId] | None
File = str | os.PathLike[str]


class Control(CeleryControl):  # type: ignore[misc]
    """Use as `Celery(control="celery_webhook_batch:Control")`, or as `Control(app)`.

    `queue` defaults to every task queue. `mark` records removed tasks and their chains as REVOKED,
    and fails their chords. `revoke` also revokes the matches that workers already hold. `progress`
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
        if ids is None and name is None:
            raise FastDeleteError("Give a task name or task ids. To empty a queue, use purge().")
        selection = Selection.of(ids, name, queue, where)
        with closing(Broker(self.app)) as broker:
            job = Job(broker, selection, progress)
            report = job.report
            try:
                path = None if save is None else Path(os.path.expanduser(save))
                job.delete(mark=mark, revoke=self._revoke_held if revoke else None, save=path)
            except FastDeleteError as error:
                failure = FastDeleteError(f"{error} {report.count:,} tasks were removed.")
                failure.removed = report.count
                raise failure from error.__cause__
            except BaseException:
                logger.warning("Fast delete stopped early. %d tasks were removed.", report.count)
                raise
        for warning in report.warnings():
            logger.warning("%s", warning)
        return report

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
            Job(broker, Selection.of(ids, name, queue, where), progress).find(), broker
        )

    def find_held(
        self,
        name: str | None = None,
        *,
        ids: Ids = None,
        queue: Queues = None,
        where: Predicate | None = None,
    ) -> Iterator[QueuedTask]:
        """The matches that workers have prefetched, or hold for their ETA."""
        broker = Broker(self.app)
        return _then_close(Job(broker, Selection.of(ids, name, queue, where), None).held(), broker)

    def task_queues(self) -> list[str]:
        """The queues that are searched when none is named."""
        with closing(Broker(self.app)) as broker:
            return sorted(broker.task_queues())

    def restore_tasks(self, file: File, *, progress: Progress | None = None) -> Report:
        """Put back what `save` wrote."""
        with closing(Broker(self.app)) as broker:
            return restore(broker, Path(os.path.expanduser(file)), progress)

    def _revoke_held(self, tasks: list[QueuedTask]) -> list[QueuedTask]:
        self.revoke([task.id for task in tasks])
        soon = time.time() + 60
        if all(task.eta and task.eta.timestamp() > soon for task in tasks):
            return tasks
        # With acks_late, a task that is running is still held, and revoking does not stop it.
        replies = self.inspect().active() or {}
        running = {str(request["id"]) for requests in replies.values() for request in requests}
        return [task for task in tasks if task.id not in running]


def _then_close(tasks: Iterator[QueuedTask], broker: Broker) -> Iterator[QueuedTask]:
    with closing(broker):
        yield from tasks
