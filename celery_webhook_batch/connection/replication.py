"""Waits for a primary's replicas, so that a failover does not take a write back."""

import re
import time
from collections.abc import Callable
from typing import Any, Literal

from ..errors import BufferUnavailable

Replicas = int | Literal["auto"]
#: Sends one command on the connection that made the writes.
Ask = Callable[[tuple[Any, ...]], Any]

#: Well within a connection's timeout.
_WAIT_MS = 1000
_COUNT_EVERY, _RETRY_WAIT_AFTER = 1, 60
_INFO = ("INFO", "replication")
_ONLINE = re.compile(rb"^slave\d+:.*state=online", re.MULTILINE)
#: WAIT is forbidden or unknown here, which `doctor` reports.
_NOT_OFFERED = re.compile("permission|unknown|support|allow|disabled|forbid|denied", re.IGNORECASE)


class NotReplicated(BufferUnavailable):
    """The primary has the write, and too few replicas have confirmed it."""


class Replication:
    """What is known of one primary's replicas."""

    def __init__(self, is_being_replaced: Callable[[], bool] = lambda: False) -> None:
        self._is_being_replaced = is_being_replaced
        self._has_a_replica = False
        self._count_at = self._wait_again_at = 0.0

    def question(self, replicas: Replicas) -> tuple[Any, ...] | None:
        """The command to send along with the writes, if any."""
        now = time.monotonic()
        if not replicas or now < self._wait_again_at:
            return None
        if replicas == "auto" and not self._has_a_replica:
            return _INFO if now >= self._count_at else None
        return ("WAIT", 1 if replicas == "auto" else replicas, _WAIT_MS)

    def check(self, replicas: Replicas, question: tuple[Any, ...], answer: Any, ask: Ask) -> None:
        """Raise `NotReplicated` unless the answer, or a further one, shows that enough have it."""
        if question == _INFO:
            if not self._note_replicas(answer):
                return
            answer = ask(question := ("WAIT", 1, _WAIT_MS))
        if isinstance(answer, Exception):
            if not _NOT_OFFERED.search(str(answer)):
                raise NotReplicated(
                    f"Redis did not wait for a replica: {answer}", maybe_stored=True
                )
            self._wait_again_at = time.monotonic() + _RETRY_WAIT_AFTER
        elif answer < question[1] and (replicas != "auto" or self._note_replicas(ask(_INFO))):
            raise NotReplicated(
                f"Only {answer} of {question[1]} Redis replicas confirmed the write in time.",
                maybe_stored=True,
            )

    def _note_replicas(self, info: bytes | Exception) -> bool:
        # A primary whose replica has just been promoted has none, and will drop what it is given.
        is_online = isinstance(info, bytes) and bool(_ONLINE.search(info))
        self._has_a_replica = is_online or self._is_being_replaced()
        self._count_at = time.monotonic() + _COUNT_EVERY
        return self._has_a_replica
