"""Removes matches for good: saves them, takes them out of Redis, and marks their results."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from ..base.interrupts import uninterrupted
from ..errors import BufferUnavailable, FastDeleteError
from .broker import TaskList
from .message import QueuedTask
from .results import Results
from .savefile import SaveWriter
from .search import TaskSearch

#: Is told of each task that has left Redis.
Count = Callable[[QueuedTask], object]


class Deletion(ExitStack):
    runs_them_later = False

    def __init__(self, search: TaskSearch, *, mark: bool, save: Path | None) -> None:
        super().__init__()
        self._search, self._lists = search, search.lists()  # A bad queue leaves no file behind.
        results = self._results = Results(search.broker.celery_app, search.read) if mark else None
        if results:
            self.callback(lambda: setattr(search.report, "unmarked", results.finish()))
        self._file = self.enter_context(closing(SaveWriter(save))) if save else None

    def take_queued(self, count: Count) -> None:
        lists, self._lists = self._lists or self._search.lists(), {}
        with closing(self._search.windows(lists)) as windows:
            for where, walk, _, tasks in windows:
                for entries in walk.portions(list(tasks)):
                    some = [tasks[one] for one in entries]
                    self._take(where, some, partial(walk.remove, entries), count)

    def take_held(self, where: TaskList, tasks: Sequence[QueuedTask], count: Count) -> None:
        self._take(where, tasks, partial(self._search.broker.remove_held, tasks), count)

    def _take(
        self,
        where: TaskList,
        tasks: Sequence[QueuedTask],
        remove: Callable[[], list[bool]],
        count: Count,
    ) -> None:
        file = self._file
        with uninterrupted():  # So that what is removed is also counted, saved and marked.
            if file:
                file.save(where, [task.raw for task in tasks])
            try:
                outcomes = list(zip(tasks, remove(), strict=True))
            except FastDeleteError as error:
                if isinstance(error.__cause__, BufferUnavailable) and error.__cause__.maybe_stored:
                    raise FastDeleteError(f"{error} Up to {len(tasks)} more may be gone.") from None
                if file:
                    file.settle([task.raw for task in tasks])
                raise
            removed = [task for task, gone in outcomes if gone]
            for task in removed:
                count(task)
            try:
                if file:
                    file.settle([task.raw for task, gone in outcomes if not gone])
            finally:
                if self._results:
                    self._results.mark(removed)
