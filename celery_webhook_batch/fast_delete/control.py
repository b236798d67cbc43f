"""The Python API of fast delete: a subclass of Celery's `app.control`."""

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
    """Celery's `app.control`, with methods that find, delete and move tasks in a Redis broker.

    Use it as `Celery(control="celery_webhook_batch:Control")`, or as `Control(app)`. The methods
    share these arguments:

    - `ids`, `name` and `where` select the tasks. `where` is a predicate on a `QueuedTask`.
    - `queue` names the queue or queues to search. The default is every task queue.
    - `mark` records deleted tasks and their chains as REVOKED, and fails their chords.
    - `revoke` also takes back the matching tasks that workers have fetched and not started.
    - `save` names a new file, to which each message is written before it is deleted.
    - `progress` is called with the `Report` so far, after each page of messages.

    Any failure raises `FastDeleteError`, whose `removed` says how many tasks were already deleted
    or moved.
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
        """Remove the queued task with this id and return it, or return `None` if it is in no queue.

        A task that `revoke` takes back from a worker was in no queue, so that also returns `None`.
        See `Control` for the options. Raises `FastDeleteError` on any failure.
        """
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
        """Remove the queued tasks with exactly this name, and return how many were removed.

        The count leaves out tasks that `revoke` takes back from workers. See `Control` for the
        options. Raises `FastDeleteError` on any failure.
        """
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
        """Remove the queued tasks that match, and return a `Report` of what was done.

        Give `ids`, `name` or both. Any number of ids takes one pass over the queues. See `Control`
        for the options. Raises `FastDeleteError` on any failure.
        """
        path = None if save is None else Path(os.path.expanduser(save))
        selection = Selection.from_arguments(ids, name, queue, where)
        deletion = partial(Deletion, mark=mark, save=path)
        return self._run_removal(selection, deletion, "removed", revoke, progress)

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
        """Move the matching tasks, in their order, to the end of the queue `to`.

        Give `ids`, `name` or both, and see `Control` for the options. Returns a `Report` of what
        was moved, and raises `FastDeleteError` on any failure.
        """
        selection = Selection.from_arguments(ids, name, queue, where).excluding_queue(to)
        return self._run_removal(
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
        """Count the matching tasks by queue and task name, and return the largest counts first.

        Each row has two counts: the tasks that are still queued, and the tasks that workers have
        fetched and not yet acknowledged.
        """
        with closing(Broker(self.app)) as broker:
            return TaskSearch(
                broker, Selection.from_arguments(ids, name, queue, where), progress
            ).summary()

    def find_tasks(
        self,
        name: str | None = None,
        *,
        ids: Ids = None,
        queue: Queues = None,
        where: Predicate | None = None,
        progress: Progress | None = None,
    ) -> Iterator[QueuedTask]:
        """Iterate over the queued tasks that match, without removing any.

        Within one queue and priority, the newest task comes first.
        """
        broker = Broker(self.app)
        return _yield_then_close(
            TaskSearch(
                broker, Selection.from_arguments(ids, name, queue, where), progress
            ).queued(),
            broker,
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
        """Iterate over the matching tasks that workers have fetched and not yet acknowledged.

        Such tasks are in no queue: a worker has prefetched them, or keeps them until their ETA.
        """
        broker = Broker(self.app)
        return _yield_then_close(
            TaskSearch(broker, Selection.from_arguments(ids, name, queue, where), progress).held(),
            broker,
        )

    def task_queues(self) -> list[str]:
        """Return the names of the queues that are searched when `queue` is not given."""
        with closing(Broker(self.app)) as broker:
            return sorted(broker.task_queues())

    def restore_tasks(self, file: File, *, progress: Progress | None = None) -> Report:
        """Put deleted tasks back in their queues, and return a `Report`.

        `file` is the file that was given as `save` when the tasks were deleted. The tasks go to the
        end of their queues, in their original order. Redis remembers for 30 days which tasks were
        restored, so a repeated call in that time adds no duplicates.

        Raises `FastDeleteError` if the file is damaged or cannot be read, or if Redis or the result
        backend fails.
        """
        with closing(Broker(self.app)) as broker:
            return restore(broker, Path(os.path.expanduser(file)), progress)

    def _run_removal(
        self,
        selection: Selection,
        make_removal: Callable[[TaskSearch], AbstractContextManager[Removal]],
        verb: str,
        revoke: bool,
        progress: Progress | None,
    ) -> Report:
        """Run a delete or a move, log its warnings and return its report.

        `verb` is "removed" or "moved", for the message that says how far a failed run got.
        """
        if selection.ids is None and selection.name is None:
            raise FastDeleteError("Give a task name or task ids. To empty a queue, use purge().")
        with closing(Broker(self.app)) as broker:
            search = TaskSearch(broker, selection, progress)
            report = search.report
            try:
                try:
                    with make_removal(search) as removal:
                        removal.remove_queued(report.add)
                        if revoke:
                            Revocation(search, removal).run()
                        else:
                            report.held = sum(1 for _ in search.held())
                finally:
                    search.show_progress()
            except BaseException as error:
                count = report.count + report.revoked
                if not isinstance(error, Exception):
                    logger.warning("Fast delete stopped early. %d tasks were %s.", count, verb)
                    raise
                is_expected = isinstance(error, FastDeleteError)
                reason = str(error) if is_expected else f"Fast delete stopped on {error!r}."
                failure = FastDeleteError(f"{reason} {count:,} tasks were {verb}.")
                failure.removed = count
                raise failure from (error.__cause__ if is_expected else error)
        for warning in report.warnings():
            logger.warning("%s", warning)
        return report


def _yield_then_close(tasks: Iterator[QueuedTask], broker: Broker) -> Iterator[QueuedTask]:
    """Yield the tasks, and then close the broker connection."""
    with closing(broker):
        yield from tasks
