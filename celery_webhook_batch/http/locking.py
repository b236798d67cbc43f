"""Lets thousands of sending threads share a lock without queueing up at it."""

import threading
import time

_POLL_SECONDS = 0.001


def when_free(lock: threading.Lock) -> threading.Lock:
    """Wait until no thread holds the lock, and return the lock for a `with` statement.

    A thread that blocks on a lock is given the lock before it has the GIL again, so the next
    threads block too. On a busy process that queue never ends. Its threads count as waiting for
    I/O, so the process would start ever more of them.
    """
    while lock.locked():
        time.sleep(_POLL_SECONDS)
    return lock
