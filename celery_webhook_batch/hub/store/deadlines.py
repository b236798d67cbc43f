"""Timeouts for a database that does not answer.

After a failover, a connection can stay open and silent for ever. A timeout on the server does not
help then, and the PostgreSQL drivers have no read timeout. So a watchdog thread shuts the socket
down, which makes the driver raise its usual error for a lost connection.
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

_SECONDS_BETWEEN_CHECKS = 0.5


@dataclass(eq=False)
class _Wait:
    """A wait for the database that is in progress. `deadline` is a `time.monotonic()` value."""

    driver_connection: Any
    deadline: float
    was_cut_off: bool = False


def no_answer(seconds: float) -> DatabaseUnavailable:
    """Return the error to raise when the database has not answered within `seconds`."""
    return DatabaseUnavailable(
        f"The database did not answer within {seconds:g} s (webhook_batch_database_timeout)."
    )


class Deadlines:
    """Shuts down database connections that have not answered in time.

    The watchdog thread runs only while some caller is waiting for the database.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._waits, self._lock, self._is_watching = set[_Wait](), threading.Lock(), False

    @contextmanager
    def limit(self, driver_connection: Any, seconds: float | None = None) -> Iterator[None]:
        """Shut the database connection down if the `with` block takes too long.

        The interrupted block then raises `DatabaseUnavailable`. `seconds` overrides the default
        timeout.
        """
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
            # Under the lock, since the watchdog may be about to set `was_cut_off`.
            with self._lock:
                if wait.was_cut_off:
                    raise no_answer(seconds) from None
            raise
        finally:
            with self._lock:
                self._waits.discard(wait)

    def call_in_clean_context(self, function: Callable[[], T]) -> T:
        """Call a function on a new thread with empty context variables, and return its result.

        The function therefore sees the database as a Celery worker would, with no state from the
        current web request. Raise `DatabaseUnavailable` if the function does not return in time.
        That also limits the wait for a new connection, which has no socket yet to shut down.
        """

        def run() -> None:
            try:
                future.set_result(Context().run(function))
            except BaseException as error:
                future.set_exception(error)

        future = futures.Future[T]()
        threading.Thread(target=run, name="webhook-batch-connect", daemon=True).start()
        if not futures.wait([future], self.seconds).done:
            raise no_answer(self.seconds)
        return future.result()

    def _watch(self) -> None:
        """Shut down overdue connections twice a second, until nobody is waiting any more."""
        while True:
            time.sleep(_SECONDS_BETWEEN_CHECKS)
            with self._lock:
                now = time.monotonic()
                overdue = [wait for wait in self._waits if wait.deadline < now]
                self._waits.difference_update(overdue)
                for wait in overdue:
                    wait.was_cut_off = cut_off(wait.driver_connection)
                self._is_watching = is_needed = bool(self._waits)
            if any(wait.was_cut_off for wait in overdue):
                logger.warning("Closed a database connection that did not answer in time.")
            if not is_needed:
                return


def cut_off(driver_connection: Any) -> bool:
    """Shut down a database connection's socket, and return whether that worked.

    The result is false for SQLite, which has no socket.
    """
    # pg8000, PyMySQL and mysql-connector keep their socket in a private attribute.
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
