"""Finds the tasks that match, in the queues and among those that workers hold."""

from collections import Counter, deque
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import NamedTuple

from kombu.serialization import prepare_accept_content

from .broker import Broker, TaskList
from .message import QueuedTask
from .report import Progress, Report, TaskCount
from .selection import Selection
from .walk import Entry, ScannedPage, Walk

#: How many recent matches a search remembers, in case it must read some entries again.
_REMEMBERED = 20_000


class Reader:
    def __init__(self, broker: Broker) -> None:
        self._accept = prepare_accept_content(broker.celery_app.conf.accept_content)

    def __call__(self, raw: bytes, queue: str = "") -> QueuedTask | None:
        try:
            return QueuedTask(raw, queue, self._accept)
        except ValueError:
            return None


class Matches(NamedTuple):
    """Those of one window."""

    where: TaskList
    walk: Walk
    window: ScannedPage
    tasks: dict[Entry, QueuedTask]


class TaskSearch:
    def __init__(
        self, broker: Broker, selection: Selection, progress: Progress | None = None
    ) -> None:
        self.broker, self.selection = broker, selection
        self.read, self.report = Reader(broker), Report()
        self._progress = progress or (lambda report: None)

    def show_progress(self) -> None:
        self._progress(self.report)

    def queued(self) -> Iterator[QueuedTask]:
        recent: deque[int] = deque(maxlen=_REMEMBERED)
        for matches in self.windows(self.lists()):
            known = set(recent) if matches.window.revisited else set()
            for task in matches.tasks.values():
                if hash(task.raw) not in known:
                    recent.append(hash(task.raw))
                    self.report.add(task)
                    yield task

    def held(self) -> Iterator[QueuedTask]:
        seen = set()  # Redis may give an entry of a hash twice.
        for queues, raw in self.broker.held():
            queue = next(filter(self.selection.covers, queues), None)
            task = None if queue is None else self.read(raw, queue)
            if task and task.delivery_tag not in seen and self._matches(task):
                seen.add(task.delivery_tag)
                yield task
        self.show_progress()

    def summary(self) -> list[TaskCount]:
        queued, held = (
            Counter((task.queue, task.name) for task in tasks)
            for tasks in (self.queued(), self.held())
        )
        return [TaskCount(*key, queued[key], held[key]) for key, _ in (queued + held).most_common()]

    def lists(self) -> dict[TaskList, int]:
        found = self.broker.lists(self.selection.queues)
        lists = {one: length for one, length in found.items() if self.selection.covers(one.queue)}
        self.report.total = self.report.scanned + sum(lists.values())
        return lists

    def windows(self, lists: dict[TaskList, int]) -> Generator[Matches, None, None]:
        for where, length in lists.items():
            before = self.report.scanned
            with closing(Walk(self.broker, where.name, self.selection.prefilter)) as walk:
                for window in walk:
                    yield Matches(where, walk, window, self._matching(where, window))
                    done = before + max(length - window.remaining, 0)
                    self.report.scanned = max(self.report.scanned, done)
                    self.show_progress()

    def _matches(self, task: QueuedTask) -> bool:
        """Return whether the task is selected, and report one that only seems to have the name.

        A shadow never selects a task, since it may be the name of another kind of task.
        """
        wanted = self.selection.name
        if wanted and task.name and task.shadow == wanted != task.name:
            self.report.shadowed[task.name] = wanted
        return self.selection.matches(task)

    def _matching(self, where: TaskList, window: ScannedPage) -> dict[Entry, QueuedTask]:
        matches = {}
        for entry in window.candidates:
            task = self.read(entry.raw, where.queue)
            if task and self._matches(task):
                matches[entry] = task
            elif task and task.name is None and self.selection.name is not None:
                self.report.unreadable += 1
        return matches
