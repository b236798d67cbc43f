"""Spares callers the wait for a server that has just been slow to fail."""

import time

#: A failure quicker than this costs the next caller too little to avoid.
_SLOW_SECONDS = 0.25
#: So at most a fifth of the time goes to waiting for a server that hangs.
_FACTOR = 4


class Cooldown:
    def __init__(self) -> None:
        self._until = 0.0

    @property
    def is_active(self) -> bool:
        return time.monotonic() < self._until

    def note_failure(self, started: float) -> None:
        """`started` is the `time.monotonic()` at which the failed call began."""
        now = time.monotonic()
        if now - started >= _SLOW_SECONDS:
            self._until = now + _FACTOR * (now - started)
