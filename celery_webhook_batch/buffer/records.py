"""What goes into the buffer and what comes out."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..base.encoding import SEPARATOR, build_body


class Append(NamedTuple):
    """Encoded events for one app, to be stored all or none."""

    app_id: str
    events: Sequence[bytes]
    idempotency_key: str | None = None


class Limits(NamedTuple):
    """The shape of the batches that an endpoint takes."""

    max_events: int
    max_bytes: int
    #: `None` if there is no endpoint to ask, and so nothing will be sent.
    envelope: bool | None = True


class Wakeup(NamedTuple):
    """A flush that the caller must publish, to start after `wait` seconds."""

    ticket: str
    wait: float


class Batch(NamedTuple):
    app_id: str
    token: str
    webhook_id: str
    time_ms: int
    envelope: bool
    size: int
    joined: bytes
    attempt: int
    #: Whether the app's last attempt took half a second or more.
    was_slow: bool

    @property
    def body(self) -> bytes:
        """The same bytes at every attempt."""
        return build_body(self.webhook_id, self.time_ms, self.joined, envelope=self.envelope)

    @property
    def events(self) -> list[Any]:
        return [json.loads(event) for event in self.joined.split(SEPARATOR)]


Step = Batch | Wakeup | None
