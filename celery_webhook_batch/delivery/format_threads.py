"""Runs the application's `render` and `sign` functions on a small set of reused threads.

These functions may query the database, and Django keeps a connection for each thread. A process has
hundreds of flush threads, so they cannot each keep a connection. Opening one for every call would
be slow.

Each call therefore goes to the idle thread that was used most recently. If all threads are busy, a
new one is started, so no call waits for a slow one. The number of threads follows the recent number
of concurrent calls, which `FormatLimiter` limits.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from .format_limiter import TooSlow
from .protocols import UserCodeContext

T = TypeVar("T")

#: A thread that has had no call for this long closes its database connections, and ends.
_IDLE_SECONDS = 1

#: Passes a thread its next function, with the future for the result. `None` ends the thread.
_Inbox = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]


class FormatThreads:
    """A process's threads for running the application's custom formats, which render bodies."""

    def __init__(self, context: UserCodeContext) -> None:
        self._context, self._lock = context, threading.Lock()
        #: The threads that wait for a call, by their inboxes. The last one finished most recently.
        self._idle: dict[_Inbox, threading.Thread] = {}

    def call(self, function: Callable[[], T]) -> T:
        """Run a function on a free thread, wait for it, and return its result.

        The function sees the caller's context variables, such as the current tracing span. Raises
        `TooSlow` if no thread is free and none can be started.
        """
        with self._lock:
            inbox = self._idle.popitem()[0] if self._idle else None
        future: Future[T] = Future()
        run = partial(copy_context().run, self._run, function)
        (inbox or self._start_thread()).put((run, future))
        return future.result()

    def close(self, timeout: float) -> None:
        """End the idle threads, and wait up to `timeout` seconds for each to disconnect."""
        with self._lock:
            idle, self._idle = self._idle, {}
        for inbox in idle:
            inbox.put(None)
        for thread in idle.values():
            thread.join(timeout)

    def _start_thread(self) -> _Inbox:
        inbox, name = _Inbox(), "webhook-batch-format"
        try:
            threading.Thread(target=self._serve, args=(inbox,), name=name, daemon=True).start()
        except RuntimeError:
            raise TooSlow("no thread could be started for the format") from None
        return inbox

    def _serve(self, inbox: _Inbox) -> None:
        call = inbox.get()
        while call:
            function, future = call
            try:
                finish = partial(future.set_result, function())
            except BaseException as error:
                finish = partial(future.set_exception, error)
            # Become idle before the caller goes on, or its next call would start another thread.
            with self._lock:
                self._idle[inbox] = threading.current_thread()
            finish()
            call = self._next_call(inbox)
        self._context.release()

    def _run(self, function: Callable[[], T]) -> T:
        self._context.enter_thread()
        return self._context.call(function)

    def _next_call(self, inbox: _Inbox) -> tuple[Callable[[], Any], Future[Any]] | None:
        """Wait for this thread's next call. Return `None` if the thread should end."""
        with suppress(Empty):
            return inbox.get(timeout=_IDLE_SECONDS)
        with self._lock:
            was_chosen = self._idle.pop(inbox, None) is None
        return inbox.get() if was_chosen else None
