"""Holds Ctrl-C back until a step that must not be cut short has ended."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A second Ctrl-C is not held. Outside the main thread, Python delivers none anyway."""
    previous, held = signal.getsignal(signal.SIGINT), False
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return

    def hold(number: int, frame: Any) -> None:
        nonlocal held
        held = not held
        if not held:
            previous(number, frame)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if held:
            previous(signal.SIGINT, None)
