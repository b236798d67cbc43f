"""Moves matches to the end of another queue. Each is in exactly one of the two at all times."""

import pickle
import tempfile
from collections.abc import Sequence
from contextlib import closing
from itertools import compress

from ..base.interrupts import uninterrupted
from .broker import TaskList
from .deletion import Count
from .message import QueuedTask
from .search import TaskSearch
from .walk import Entry, Walk

_MOST_PASSES = 3


class Move:
    runs_them_later = True

    def __init__(self, search: TaskSearch, queue: str) -> None:
        self._search, self._broker, self._queue = search, search.broker, queue
        self._broker.lists([queue])  # It refuses a key that is no queue.
        self._broker.bind(queue)

    def take_queued(self, count: Count) -> None:
        for where, length in self._search.lists().items():
            for _ in range(_MOST_PASSES):
                if self._move_all(where, length, count):
                    break

    def take_held(self, where: TaskList, tasks: Sequence[QueuedTask], count: Count) -> None:
        with uninterrupted():
            flags = self._broker.remove_held(tasks, self._target(where), self._rerouted(tasks))
            for task in compress(tasks, flags):
                count(task)

    def _move_all(self, where: TaskList, length: int, count: Count) -> bool:
        """False if some were not where they had been seen: workers or another delete were at them.

        A walk meets the newest first, and they must go oldest first, so they wait in a file.
        """
        with (
            tempfile.TemporaryFile() as spool,
            closing(Walk(self._broker, where.name, ("",))) as mover,
        ):
            offsets, is_complete = [], True
            for _, walk, _, found in self._search.windows({where: length}):
                for entries in walk.portions(list(found)):
                    offsets.append(spool.tell())
                    pickle.dump((walk.length, entries), spool)
            for offset in reversed(offsets):
                spool.seek(offset)
                is_complete &= self._move(mover, where, *pickle.load(spool), count=count)
                self._search.show_progress()
        return is_complete

    def _move(
        self, mover: Walk, where: TaskList, length: int, entries: list[Entry], *, count: Count
    ) -> bool:
        tasks = [task for one in entries if (task := self._search.read(one.raw, where.queue))]
        with uninterrupted():
            flags = mover.move(entries, length, self._target(where), self._rerouted(tasks))
            for task in compress(tasks, flags):
                count(task)
        return all(flags)

    def _target(self, where: TaskList) -> str:
        """The list of the same priority."""
        return self._queue + where.name.removeprefix(where.queue)

    def _rerouted(self, tasks: Sequence[QueuedTask]) -> list[bytes]:
        return [task.rerouted_to(self._queue) for task in tasks]
