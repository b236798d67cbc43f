"""One search or delete over a broker's queues."""

from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from kombu.serialization import prepare_accept_content

from ..base.interrupts import uninterrupted
from ..errors import BufferUnavailable, FastDeleteError
from .broker import Broker, TaskList
from .message import QueuedTask
from .results import Results
from .savefile import SaveWriter
from .selection import Selection
from .walk import Entry, Walk, Window

#: How many recent matches a search remembers, in case it must read some entries again.
_REMEMBERED = 20_000
_SAMPLE = 5


@dataclass
class Report:
    """How far a search, delete or restore has got."""

    total: int = 0
    scanned: int = 0
    #: Tasks found, removed or restored, for each queue.
    queues: Counter[str] = field(default_factory=Counter)
    #: The first few of them.
    sample: list[QueuedTask] = field(default_factory=list)
    #: Matches that workers have already taken, which are in no queue.
    held: int = 0
    revoked: int = 0
    #: Removed, but the result backend could not be told.
    unmarked: int = 0
    #: Protocol 1 messages whose name is in a body that `accept_content` forbids reading.
    unreadable: int = 0
    #: The file that was restored lacks its last line.
    cut_short: bool = False

    @property
    def count(self) -> int:
        return self.queues.total()

    def add(self, task: QueuedTask) -> None:
        self.queues[task.queue] += 1
        if len(self.sample) < _SAMPLE:
            self.sample.append(task)

    def warnings(self, revoke_option: str = "revoke=True") -> Iterator[str]:
        if self.held > self.revoked:
            yield (
                f"Workers already hold {self.held - self.revoked:,} more, which will run. "
                f"Use {revoke_option} to revoke any that have not started."
            )
        if self.cut_short:
            yield "The file ends early. Either its delete was killed, or this copy is not whole."
        if self.unmarked:
            yield f"The result backend failed, so {self.unmarked:,} were not marked as revoked."
        if self.unreadable:
            yield (
                f"{self.unreadable:,} messages were left unchecked: their names are in bodies "
                "that accept_content does not allow."
            )


Progress = Callable[[Report], object]
#: Revokes tasks, and returns those that had not started.
Revoke = Callable[[list[QueuedTask]], list[QueuedTask]]


class Reader:
    def __init__(self, broker: Broker) -> None:
        self._accept = prepare_accept_content(broker.celery_app.conf.accept_content)

    def __call__(self, raw: bytes, queue: str = "") -> QueuedTask | None:
        try:
            return QueuedTask(raw, queue, self._accept)
        except ValueError:
            return None


class Job:
    def __init__(self, broker: Broker, selection: Selection, progress: Progress | None) -> None:
        self._broker, self._selection = broker, selection
        self._progress = progress or (lambda report: None)
        self._read = Reader(broker)
        self.report = Report()

    def find(self) -> Iterator[QueuedTask]:
        recent: deque[int] = deque(maxlen=_REMEMBERED)
        for task_list, _, window in self._windows(self._lists()):
            known = set(recent) if window.revisited else set()
            for task in self._matches(task_list, window).values():
                if hash(task.raw) not in known:
                    recent.append(hash(task.raw))
                    self.report.add(task)
                    yield task

    def held(self) -> Iterator[QueuedTask]:
        wanted = self._selection.queues
        for queues, raw in self._broker.held():
            queue = next((one for one in queues if wanted is None or one in wanted), None)
            task = None if queue is None else self._read(raw, queue)
            if task and self._selection.matches(task):
                self.report.held += 1
                yield task

    def delete(self, *, mark: bool, revoke: Revoke | None, save: Path | None) -> None:
        lists = self._lists()
        results = Results(self._broker.celery_app, self._read) if mark else None
        with ExitStack() as stack:
            stack.callback(self._progress, self.report)
            if results:
                stack.callback(lambda: setattr(self.report, "unmarked", results.finish()))
            file = stack.enter_context(closing(SaveWriter(save))) if save else None
            for task_list, walk, window in stack.enter_context(closing(self._windows(lists))):
                tasks = self._matches(task_list, window)
                for entries in walk.portions(list(tasks)):
                    # Ctrl-C waits, so that what is removed is also counted, saved and marked.
                    with uninterrupted():
                        self._remove(
                            task_list, walk, {one: tasks[one] for one in entries}, file, results
                        )
            # After the walk, so that a task that a worker took meanwhile is seen here.
            held = self.held()
            while some := list(islice(held, 500)):
                if revoke:
                    self._revoke(some, revoke, results)

    def _remove(
        self,
        task_list: TaskList,
        walk: Walk,
        tasks: dict[Entry, QueuedTask],
        file: SaveWriter | None,
        results: Results | None,
    ) -> None:
        if file:
            file.save(task_list, [entry.raw for entry in tasks])
        try:
            flags = walk.remove(list(tasks))
        except FastDeleteError as error:
            if isinstance(error.__cause__, BufferUnavailable) and error.__cause__.maybe_stored:
                raise FastDeleteError(f"{error} Up to {len(tasks)} more may be gone.") from None
            if file:
                file.settle([entry.raw for entry in tasks])
            raise
        outcomes = list(zip(tasks.values(), flags, strict=True))
        removed = [task for task, gone in outcomes if gone]
        for task in removed:
            self.report.add(task)
        try:
            if file:
                file.settle([task.raw for task, gone in outcomes if not gone])
        finally:
            if results:
                for task in removed:
                    results.mark(task)

    def _revoke(
        self,
        tasks: list[QueuedTask],
        revoke: Revoke,
        results: Results | None,
    ) -> None:
        try:
            tasks = revoke(tasks)
        except Exception as error:
            raise FastDeleteError(
                f"Could not revoke the tasks that workers hold: {error}."
            ) from error
        self.report.revoked += len(tasks)
        if results:
            for task in tasks:
                results.mark(task, only_successors=True)  # The worker marks the task itself.

    def _lists(self) -> dict[TaskList, int]:
        lists = self._broker.lists(self._selection.queues)
        self.report.total = sum(lists.values())
        return lists

    def _windows(
        self, lists: dict[TaskList, int]
    ) -> Generator[tuple[TaskList, Walk, Window], None, None]:
        for task_list, length in lists.items():
            before = self.report.scanned
            with closing(Walk(self._broker, task_list.name, self._selection.prefilter)) as walk:
                for window in walk:
                    yield task_list, walk, window
                    done = before + max(length - window.remaining, 0)
                    self.report.scanned = max(self.report.scanned, done)
                    self._progress(self.report)

    def _matches(self, task_list: TaskList, window: Window) -> dict[Entry, QueuedTask]:
        matches = {}
        for entry in window.candidates:
            task = self._read(entry.raw, task_list.queue)
            if task and self._selection.matches(task):
                matches[entry] = task
            elif task and task.name is None and self._selection.name is not None:
                self.report.unreadable += 1
        return matches
