"""Lets a slow attempt finish on a thread, so that its task can give the worker slot back."""

import logging
import threading
from collections.abc import Callable

from ..base.outcome import Outcome
from ..base.text import name_and_line

logger = logging.getLogger(__name__)

#: Beyond this many in one process, apps that were slow last time wait for their turn.
MAX_KNOWN_SLOW = 128
#: Beyond this many, a slow attempt keeps its slot.
MAX_HANDED_OFF = 256


class _Attempt:
    def __init__(self, send: Callable[[], Outcome], finish: Callable[[Outcome], None]) -> None:
        self.send, self.finish = send, finish
        self.outcome: Outcome | None = None
        self.handed_off = False
        # A bare lock: every attempt passes here, and a Future costs as much as the signing.
        self.running = threading.Lock()
        self.running.acquire()


class _Inbox:
    """Holds one attempt for one thread. Only a lock, so that green threads can wait on it too."""

    def __init__(self) -> None:
        self._attempts: list[_Attempt] = []
        self._empty = threading.Lock()
        self._empty.acquire()

    def put(self, attempt: _Attempt) -> None:
        self._attempts.append(attempt)
        self._empty.release()

    def get(self) -> _Attempt:
        self._empty.acquire()
        return self._attempts.pop()


class Background:
    """`in_context` runs a function as the user's tasks are run, and cleans up after it."""

    def __init__(self, in_context: Callable[[Callable[[], None]], None]) -> None:
        self._in_context = in_context
        # A thread starts only when none is idle: at most one for each slot and each hand-off.
        self._idle: list[_Inbox] = []
        self._changed = threading.Condition()
        self._handed_off = 0

    @property
    def is_crowded(self) -> bool:
        return self._handed_off >= MAX_KNOWN_SLOW

    def run(
        self, send: Callable[[], Outcome], patience: float, finish: Callable[[Outcome], None]
    ) -> Outcome | None:
        """The outcome, if it comes within `patience`. Otherwise `None`, and `finish` gets it."""
        attempt = _Attempt(send, finish)
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = self._start_thread()
        inbox.put(attempt)
        if not attempt.running.acquire(timeout=patience):
            if self._hand_off(attempt):
                return None
            attempt.running.acquire()
        return attempt.outcome

    def wait(self, timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._handed_off, timeout)

    def _hand_off(self, attempt: _Attempt) -> bool:
        with self._changed:
            if attempt.outcome is None and self._handed_off < MAX_HANDED_OFF:
                attempt.handed_off = True
                self._handed_off += 1
            return attempt.handed_off

    def _start_thread(self) -> _Inbox:
        inbox = _Inbox()
        threading.Thread(
            target=self._serve, args=(inbox,), name="webhook-batch", daemon=True
        ).start()
        return inbox

    def _serve(self, inbox: _Inbox) -> None:
        wanted = True
        while wanted:
            attempt = inbox.get()
            try:
                outcome = attempt.send()
            except Exception as error:
                outcome = Outcome(
                    error=f"the sender raised {name_and_line(error)}", unanswered=True
                )
            with self._changed:
                attempt.outcome = outcome
            if attempt.handed_off:
                self._conclude(attempt, outcome)
            if wanted := len(self._idle) < MAX_HANDED_OFF:
                self._idle.append(inbox)
            attempt.running.release()
            del attempt  # It holds a body.

    def _conclude(self, attempt: _Attempt, outcome: Outcome) -> None:
        try:
            self._in_context(lambda: attempt.finish(outcome))
        except Exception:
            logger.exception("Could not settle a slow attempt. Recovery will repeat it.")
        finally:
            with self._changed:
                self._handed_off -= 1
                self._changed.notify_all()
