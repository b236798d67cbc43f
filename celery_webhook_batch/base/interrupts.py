"""Holds a signal back until a step that must not be cut short has ended."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Shield:
    """Use it with `with`. A second signal is not held, nor any outside the main thread.

    Its handler stays between uses, since changing one costs as much as a Redis call.
    """

    def __init__(self, number: int) -> None:
        self._number = number
        self._previous: Callable[[int, Any], object] | None = None
        self._depth = 0
        self._caught = False

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            if self._previous is None and callable(previous := signal.getsignal(self._number)):
                self._previous = previous
                signal.signal(self._number, self._handle)
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        if threading.current_thread() is threading.main_thread():
            self._depth -= 1
            if self._caught and not self._depth:
                self._handle(self._number, None)

    def remove(self) -> None:
        if self._previous:
            signal.signal(self._number, self._previous)

    def _handle(self, number: int, frame: Any) -> None:
        self._caught = bool(self._depth) and not self._caught
        if self._previous and not self._caught:
            self._previous(number, frame)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back."""
    shield = Shield(signal.SIGINT)
    try:
        with shield:
            yield
    finally:
        shield.remove()
