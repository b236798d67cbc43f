"""What goes into the buffer and what comes out."""

import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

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
    #: Names the claim. Only its holder can settle the batch.
    token: str
    webhook_id: str
    time_ms: int
    #: envelope, bare, or unknown if it was cut while the app had no endpoint.
    form: str
    #: How many events it has.
    size: int
    joined: bytes
    attempt: int
    #: Whether an earlier attempt may have been accepted.
    maybe_accepted: bool
    #: Of the app's last attempt: quick, slow, or `None` if there was none lately.
    pace: str | None

    @property
    def body(self) -> bytes:
        """The same bytes at every attempt."""
        return build_body(self.webhook_id, self.time_ms, self.joined, envelope=self.form != "bare")

    @property
    def events(self) -> list[Any]:
        return [json.loads(event) for event in self.joined.split(SEPARATOR)]


#: What a flush does next: send a batch, arrange a later flush, or end.
Step = Batch | Wakeup | None


class Decision(NamedTuple):
    """What to do with a batch after a failed attempt. `policy.decide` makes it."""

    #: Send it again, cut it in half, or pause the app as gone.
    action: Literal["retry", "split", "gone"]
    #: Seconds until the next attempt.
    wait: float
    #: Whether this attempt or an earlier one may have been accepted.
    maybe_accepted: bool = False
    #: What replaces `action` once the batch has failed for `give_up_after` seconds.
    give_up: Literal["exhausted", "skip"] | None = None
    give_up_after: float = 0
    #: End the lower size limit that earlier 413s set.
    lift_cap: bool = False


class Settlement(NamedTuple):
    #: delivered; the `action` or `give_up` of a `Decision`; or stale or purged for a lost claim.
    result: str
    next_step: Step

    @property
    def owned(self) -> bool:
        """Whether the claim was still the caller's."""
        return self.result not in ("stale", "purged")
