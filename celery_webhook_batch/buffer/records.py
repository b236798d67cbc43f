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
    """A flush that was announced, and that the holder of this must see to."""

    app_id: str
    #: Also the time, by Redis's clock, from which it may start.
    ticket: str


#: How long an app's last attempt took. It is unknown if there was none in the last week.
Pace = Literal["quick", "unknown", "slow"]


class Crowded(NamedTuple):
    """The caller has no room for an app of this pace. Its ticket is still good."""

    pace: Pace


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
    pace: Pace = "unknown"
    #: If this claim is a takeover, how many the batch has had.
    takeovers: int = 0

    @property
    def body(self) -> bytes:
        """The same bytes at every attempt."""
        return build_body(self.webhook_id, self.time_ms, self.joined, envelope=self.form != "bare")

    @property
    def events(self) -> list[Any]:
        return [json.loads(event) for event in self.joined.split(SEPARATOR)]


#: What a flush does next: send a batch, arrange a later flush, or end.
Step = Batch | Wakeup | Crowded | None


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
    end_size_cap: bool = False


class Settlement(NamedTuple):
    #: delivered; the `action` or `give_up` of a `Decision`; or stale or purged for a lost claim.
    result: str
    next_step: Step

    @property
    def owned(self) -> bool:
        """Whether the claim was still the caller's."""
        return self.result not in ("stale", "purged")
