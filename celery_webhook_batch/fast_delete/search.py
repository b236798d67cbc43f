"""Finds the matching tasks, both in the queues and among the tasks that workers have fetched."""

from collections import Counter, deque
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

from kombu.serialization import prepare_accept_content

from .broker import Broker, TaskList
from .message import QueuedTask
from .report import Progress, Report, TaskCount
from .selection import Selection
from .walk import ScannedPage, Walk

#: How many recent matches a search remembers, in case it must read some entries again.
_REMEMBERED_MATCHES = 20_000


class TaskParser:
    """A callable that parses a broker message as a `QueuedTask`. A non-task becomes `None`."""

    def __init__(self, broker: Broker) -> None:
        self._accept = prepare_accept_content(broker.celery_app.conf.accept_content)

    def __call__(self, raw: bytes, queue: str = "") -> QueuedTask | None:
        try:
            return QueuedTask(raw, queue, self._accept)
        except ValueError:
            return None


class PageMatches(NamedTuple):
    """The matching tasks in one page of a Redis list.

    `walk` is the reader that fetched the page. It can also remove the tasks from the list.
    """

    task_list: TaskList
    walk: Walk
    page: ScannedPage[QueuedTask]


class TaskSearch:
    """Searches the broker for the tasks of a `Selection`, and keeps a `report` up to date."""

    def __init__(
        self, broker: Broker, selection: Selection, progress: Progress | None = None
    ) -> None:
        self.broker, self.selection = broker, selection
        self.parse, self.report = TaskParser(broker), Report()
        self._progress = progress or (lambda report: None)

    def show_progress(self) -> None:
        self._progress(self.report)

    def queued(self) -> Iterator[QueuedTask]:
        """Yield the matching tasks in the queues, and count each in the report."""
        recent: deque[int] = deque(maxlen=_REMEMBERED_MATCHES)
        for _, _, page in self.pages(self.lists()):
            known = set(recent) if page.revisited else set()
            for task in page.matches.values():
                if hash(task.raw) not in known:
                    recent.append(hash(task.raw))
                    self.report.add(task)
                    yield task

    def held(self) -> Iterator[QueuedTask]:
        """Yield the matching tasks that workers have fetched and not yet acknowledged."""
        seen = set()  # HSCAN may return an entry twice.
        for queues, raw in self.broker.held():
            queue = next(filter(self.selection.covers, queues), None)
            task = None if queue is None else self.parse(raw, queue)
            if task and task.delivery_tag not in seen and self._matches(task):
                seen.add(task.delivery_tag)
                yield task
        self.show_progress()

    def summary(self) -> list[TaskCount]:
        """Count the matching tasks by queue and task name, largest count first."""
        queued, held = (
            Counter((task.queue, task.name) for task in tasks)
            for tasks in (self.queued(), self.held())
        )
        return [TaskCount(*key, queued[key], held[key]) for key, _ in (queued + held).most_common()]

    def lists(self) -> dict[TaskList, int]:
        """Return the length of each Redis list to search, and update the report's `total`."""
        lengths = self.broker.lists(self.selection.queues)
        lists = {
            task_list: length
            for task_list, length in lengths.items()
            if self.selection.covers(task_list.queue)
        }
        self.report.total = self.report.scanned + sum(lists.values())
        return lists

    def pages(self, lists: dict[TaskList, int]) -> Generator[PageMatches, None, None]:
        """Scan the Redis lists, given with their lengths, and yield the matches of each page."""
        for task_list, length in lists.items():
            before = self.report.scanned
            with closing(Walk(self.broker, task_list.name, self.selection.prefilter)) as walk:
                for page in walk.pages(partial(self._matching_task, task_list.queue)):
                    yield PageMatches(task_list, walk, page)
                    done = before + max(length - page.remaining, 0)
                    self.report.scanned = max(self.report.scanned, done)
                    self.show_progress()

    def _matches(self, task: QueuedTask) -> bool:
        """Return whether the task meets the search's criteria.

        A task may have a `shadow`, an alias that logs show in place of its name. If only the shadow
        equals the wanted name, the task does not match, because the shadow may be the real name of
        another kind of task. The report records such a task's real name, so that the user can be
        warned.
        """
        wanted = self.selection.name
        if wanted and task.name and task.shadow == wanted != task.name:
            self.report.shadowed[task.name] = wanted
        return self.selection.matches(task)

    def _matching_task(self, queue: str, raw: bytes) -> QueuedTask | None:
        """Parse a message from `queue`, and return its task if the task matches."""
        task = self.parse(raw, queue)
        if task and self._matches(task):
            return task
        if task and task.name is None and self.selection.name is not None:
            self.report.unreadable += 1
        return None
