"""Delays Ctrl-C until a step that must not be interrupted has ended."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Delay a Ctrl-C until the `with` block ends. A second Ctrl-C interrupts at once.

    This does nothing outside the main thread, where Python delivers no signals.
    """
    previous_handler, is_pending = signal.getsignal(signal.SIGINT), False
    if threading.current_thread() is not threading.main_thread() or not callable(previous_handler):
        yield
        return

    def delay_interrupt(signal_number: int, frame: Any) -> None:
        nonlocal is_pending
        is_pending = not is_pending
        if not is_pending:
            previous_handler(signal_number, frame)

    signal.signal(signal.SIGINT, delay_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if is_pending:
            previous_handler(signal.SIGINT, None)
