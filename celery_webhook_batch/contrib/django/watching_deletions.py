"""Reads the watched rows that a Django deletion is about to remove, with few queries."""

from collections.abc import Callable, Iterable
from typing import Any
from weakref import ref

from ...hub.events.watching import Key, Snapshot


class Deletion:
    """Collects the rows that one `delete()` call is removing, before they are gone.

    Django runs each deletion in an `atomic` block, so the connection's innermost block identifies
    the deletion.

    Django sends a `pre_delete` signal for each row, and does not say which row is the last. To read
    the rows together, this class waits until just before the connection's next SQL statement. Until
    then, neither the deletion nor a signal receiver can have changed them.
    """

    def __init__(self, database: Any, read: Callable[[Iterable[Key]], dict[Key, Snapshot]]) -> None:
        #: The rows that have been locked and read. A row that was already gone is left out.
        self.rows: dict[Key, Snapshot] = {}
        self._database, self._read = database, read
        self._block = ref(database.atomic_blocks[-1])
        self._unread: set[Key] = set()

    def read_now(self, key: Key) -> None:
        self.rows |= self._read([key])

    def read_before_next_statement(self, key: Key) -> None:
        if not self._unread:
            self._wait_for_a_statement()
        self._unread.add(key)

    def _wait_for_a_statement(self) -> None:
        # Django's `execute_wrapper` removes the last wrapper when its block ends, so this is first.
        self._database.execute_wrappers.insert(0, self._read_and_execute)

    def _read_and_execute(self, execute: Callable[..., Any], *arguments: Any) -> Any:
        wrappers = self._database.execute_wrappers
        # The wrapper is gone if another watch's query has already made it run.
        if self._read_and_execute in wrappers:
            wrappers.remove(self._read_and_execute)
            if self._block() in self._database.atomic_blocks:  # Otherwise the deletion has failed.
                try:
                    self.rows |= self._read(self._unread)
                except BaseException:
                    # A receiver may catch the error, and the rows must not be deleted unread.
                    self._wait_for_a_statement()
                    raise
                self._unread.clear()
        return execute(*arguments)
