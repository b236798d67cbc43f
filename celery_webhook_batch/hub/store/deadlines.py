"""Ends the wait for a database that does not answer.

After a failover, a connection can stay open and silent for ever. A timeout on the server does not
help then, and the PostgreSQL drivers have none for reading. So a thread shuts the socket down,
which makes the driver raise its usual error for a lost connection.
"""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager, suppress
from contextvars import Context
from dataclasses import dataclass
from typing import Any, TypeVar

from ...errors import DatabaseUnavailable

logger = logging.getLogger(__name__)
T = TypeVar("T")

_SECONDS_BETWEEN_LOOKS = 0.5


@dataclass(eq=False)
class _Wait:
    driver_connection: Any
    ends: float
    was_cut_off: bool = False


def no_answer(seconds: float) -> DatabaseUnavailable:
    return DatabaseUnavailable(
        f"The database did not answer within {seconds:g} s (webhook_batch_database_timeout)."
    )


class Deadlines:
    """Cuts off overdue connections, from a thread that runs only while somebody waits."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._waits, self._lock, self._is_watching = set[_Wait](), threading.Lock(), False

    @contextmanager
    def limit(self, driver_connection: Any, seconds: float | None = None) -> Iterator[None]:
        """Raise `DatabaseUnavailable` if the block waits too long for this connection."""
        seconds = seconds or self.seconds
        wait = _Wait(driver_connection, time.monotonic() + seconds)
        try:
            with self._lock, suppress(RuntimeError):  # Python starts no thread while it exits.
                self._waits.add(wait)
                if not self._is_watching:
                    name = "webhook-batch-deadlines"
                    threading.Thread(target=self._watch, name=name, daemon=True).start()
                    self._is_watching = True
            yield
        except Exception:
            with self._lock:  # The thread may be about to note that it was the cause.
                if wait.was_cut_off:
                    raise no_answer(seconds) from None
            raise
        finally:
            with self._lock:
                self._waits.discard(wait)

    def as_a_worker(self, function: Callable[[], T]) -> T:
        """Call a function on a new thread, which has none of the current request's context.

        That is how a worker sees the project's database. It also limits the wait for a new
        connection, which has no socket yet that could be shut down.
        """

        def run() -> None:
            try:
                answer.set_result(Context().run(function))
            except BaseException as error:
                answer.set_exception(error)

        answer = futures.Future[T]()
        threading.Thread(target=run, name="webhook-batch-connect", daemon=True).start()
        if not futures.wait([answer], self.seconds).done:
            raise no_answer(self.seconds)
        return answer.result()

    def _watch(self) -> None:
        while True:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            with self._lock:
                now = time.monotonic()
                overdue = [wait for wait in self._waits if wait.ends < now]
                self._waits.difference_update(overdue)
                for wait in overdue:
                    wait.was_cut_off = cut_off(wait.driver_connection)
                self._is_watching = is_needed = bool(self._waits)
            if any(wait.was_cut_off for wait in overdue):
                logger.warning("Closed a database connection that did not answer in time.")
            if not is_needed:
                return


def cut_off(driver_connection: Any) -> bool:
    """Shut a connection's socket down, and return whether it has one. SQLite has none."""
    # pg8000, PyMySQL and mysql-connector keep theirs in a private attribute.
    private = (getattr(driver_connection, name, None) for name in ("_usock", "_sock", "_socket"))
    owner = next(filter(None, private), driver_connection)
    with suppress(Exception):  # The driver may have closed the connection just now.
        borrowed = socket.socket(fileno=getattr(owner, "sock", owner).fileno())
        try:
            borrowed.shutdown(socket.SHUT_RDWR)
            return True
        finally:
            borrowed.detach()
    return False
