"""Deletes matching tasks: saves them to a file, removes them from Redis and marks them revoked."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from ..base.interrupts import uninterrupted
from ..errors import BufferUnavailable, FastDeleteError
from .broker import TaskList
from .message import QueuedTask
from .results import ResultMarker
from .savefile import SaveWriter
from .search import TaskSearch

#: A callback that is called with each task that has been deleted or moved.
OnRemoved = Callable[[QueuedTask], object]


class Deletion(ExitStack):
    """Deletes the tasks that a search finds.

    With `save`, each task is first written to that file. With `mark`, each deleted task is recorded
    as REVOKED in the result backend. Use the object as a context manager: on exit it closes the
    file, and retries any writes to the result backend that failed.
    """

    requeues_tasks = False

    def __init__(self, search: TaskSearch, *, mark: bool, save: Path | None) -> None:
        super().__init__()
        self._search, self._lists = search, search.lists()  # A bad queue leaves no file behind.
        results = self._results = (
            ResultMarker(search.broker.celery_app, search.parse) if mark else None
        )
        if results:
            self.callback(lambda: setattr(search.report, "unmarked", results.finish()))
        self._file = self.enter_context(closing(SaveWriter(save))) if save else None

    def remove_queued(self, on_removed: OnRemoved) -> None:
        """Delete the matching tasks from the queues."""
        lists, self._lists = self._lists or self._search.lists(), {}
        with closing(self._search.pages(lists)) as pages:
            for task_list, walk, page in pages:
                for entries in walk.chunks(list(page.matches)):
                    chunk = [page.matches[entry] for entry in entries]
                    self._delete(task_list, chunk, partial(walk.remove, entries), on_removed)

    def remove_held(
        self, task_list: TaskList, tasks: Sequence[QueuedTask], on_removed: OnRemoved
    ) -> None:
        """Delete tasks that workers have fetched from `task_list` and not yet acknowledged."""
        self._delete(task_list, tasks, partial(self._search.broker.remove_held, tasks), on_removed)

    def _delete(
        self,
        task_list: TaskList,
        tasks: Sequence[QueuedTask],
        remove: Callable[[], list[bool]],
        on_removed: OnRemoved,
    ) -> None:
        """Save the tasks to the file, call `remove`, and mark the removed tasks as revoked.

        `remove` returns, for each task, whether it removed that task from Redis.
        """
        file = self._file
        with uninterrupted():  # So that what is removed is also counted, saved and marked.
            if file:
                file.save(task_list, [task.raw for task in tasks])
            try:
                outcomes = list(zip(tasks, remove(), strict=True))
            except FastDeleteError as error:
                if isinstance(error.__cause__, BufferUnavailable) and error.__cause__.maybe_stored:
                    raise FastDeleteError(f"{error} Up to {len(tasks)} more may be gone.") from None
                if file:
                    file.end_block([task.raw for task in tasks])
                raise
            removed = [task for task, gone in outcomes if gone]
            for task in removed:
                on_removed(task)
            try:
                if file:
                    file.end_block([task.raw for task, gone in outcomes if not gone])
            finally:
                if self._results:
                    self._results.mark(removed)
