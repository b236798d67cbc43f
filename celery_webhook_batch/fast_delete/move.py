"""Moves matching tasks to the end of another queue.

Each task is in exactly one of the two queues at all times.
"""

import pickle
import tempfile
from collections.abc import Sequence
from contextlib import closing
from itertools import compress

from ..base.interrupts import uninterrupted
from .broker import TaskList
from .deletion import OnRemoved
from .message import QueuedTask
from .search import TaskSearch
from .walk import Entry, Walk

_MAX_PASSES = 3


class Move:
    """Moves the tasks that a search finds to the destination `queue`."""

    requeues_tasks = True

    def __init__(self, search: TaskSearch, queue: str) -> None:
        self._search, self._broker, self._queue = search, search.broker, queue
        self._broker.lists([queue])  # Raises if the key exists and is not a list.
        self._broker.bind(queue)

    def remove_queued(self, on_removed: OnRemoved) -> None:
        """Move the matching tasks out of the queues. A list that changed is scanned again."""
        for task_list, length in self._search.lists().items():
            for _ in range(_MAX_PASSES):
                if self._move_list(task_list, length, on_removed):
                    break

    def remove_held(
        self, task_list: TaskList, tasks: Sequence[QueuedTask], on_removed: OnRemoved
    ) -> None:
        """Move tasks that workers have fetched from `task_list` to the front of the new queue."""
        with uninterrupted():
            flags = self._broker.remove_held(
                tasks, self._target_list(task_list), self._rerouted(tasks)
            )
            for task in compress(tasks, flags):
                on_removed(task)

    def _move_list(self, task_list: TaskList, length: int, on_removed: OnRemoved) -> bool:
        """Move the matching tasks of one Redis list, and return whether every match was moved.

        `False` means that workers or another delete changed the list between the scan and the move.
        The scan finds the newest tasks first, but the oldest must move first, so the matches are
        collected in a temporary file.
        """
        with (
            tempfile.TemporaryFile() as spool,
            closing(Walk(self._broker, task_list.name, ("",))) as mover,
        ):
            offsets, is_complete = [], True
            for _, walk, page in self._search.pages({task_list: length}):
                for entries in walk.chunks(list(page.matches)):
                    offsets.append(spool.tell())
                    pickle.dump((walk.length, entries), spool)
            for offset in reversed(offsets):
                spool.seek(offset)
                is_complete &= self._move_chunk(
                    mover, task_list, *pickle.load(spool), on_removed=on_removed
                )
                self._search.show_progress()
        return is_complete

    def _move_chunk(
        self,
        mover: Walk,
        task_list: TaskList,
        length: int,
        entries: list[Entry],
        *,
        on_removed: OnRemoved,
    ) -> bool:
        """Move one chunk of list entries, and return whether all of them were moved.

        `length` is the list's length when the entries were read.
        """
        tasks = [
            task for entry in entries if (task := self._search.parse(entry.raw, task_list.queue))
        ]
        with uninterrupted():
            flags = mover.move(entries, length, self._target_list(task_list), self._rerouted(tasks))
            for task in compress(tasks, flags):
                on_removed(task)
        return all(flags)

    def _target_list(self, task_list: TaskList) -> str:
        """Return the name of the destination queue's list with the same priority as `task_list`."""
        return self._queue + task_list.name.removeprefix(task_list.queue)

    def _rerouted(self, tasks: Sequence[QueuedTask]) -> list[bytes]:
        return [task.rerouted_to(self._queue) for task in tasks]
