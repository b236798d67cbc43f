"""Lets callers skip a server for a while, after a call to it took a long time and failed."""

import time

#: A failure that is quicker than this starts no cooldown, since trying again costs little.
_SLOW_SECONDS = 0.25
#: A cooldown lasts this many times as long as the failed call did. So at most a fifth of the time
#: goes to waiting for a server that hangs.
_FACTOR = 4


class Cooldown:
    """A period in which callers should skip a server, so that they do not all wait for it.

    The period starts when a call to the server takes a long time and then fails.
    """

    def __init__(self) -> None:
        self._until = 0.0

    @property
    def is_active(self) -> bool:
        return time.monotonic() < self._until

    def note_failure(self, started: float) -> None:
        """Start a cooldown if a call that has just failed took a long time.

        `started` is the value of `time.monotonic()` when that call began.
        """
        now = time.monotonic()
        if now - started >= _SLOW_SECONDS:
            self._until = now + _FACTOR * (now - started)
