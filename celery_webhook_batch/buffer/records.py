"""What goes into the buffer and what comes out."""

import json
from collections.abc import Collection, Container, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from ..base import entries, tracing
from ..base.encoding import SEPARATOR, build_body, clean_app_id, clean_key
from ..base.outcome import Outcome
from ..formats.format import STANDARD

#: In an app's known refusals, it comes before the reason why a format failed for one event.
UNRENDERED = "render "


def form_of(*, envelope: bool, format: str, renders: bool) -> str:
    """As Redis keeps it."""
    form = "envelope" if envelope else "bare"
    return form if format == STANDARD else f"{form}:{format}{':render' * renders}"


class Append(NamedTuple):
    """Entries for one app, to be stored all or none."""

    app_id: str
    events: Sequence[bytes]
    idempotency_key: str | None = None
    #: The name of the prepared record that this confirms.
    prepared: str | None = None

    @classmethod
    def of(
        cls, app_id: object, events: list[bytes], idempotency_key: object, ordering_key: object
    ) -> "Append":
        """From a caller's arguments, and the events' JSON."""
        span = tracing.current_span()
        if ordering_key is idempotency_key is span is None:
            return cls(clean_app_id(app_id), events)
        key = clean_key("ordering_key", ordering_key)
        if key or span:
            heading = entries.heading(key_digest=key and entries.key_digest(key), span=span)
            events = [heading + event for event in events]
        idempotency_key = clean_key("idempotency_key", idempotency_key)
        return cls(clean_app_id(app_id), events, idempotency_key)


class BatchLimits(NamedTuple):
    """The shape of the batches that an endpoint takes, and how fast it takes them."""

    max_events: int
    max_bytes: int
    #: `None` if there is no endpoint to ask, and so nothing will be sent.
    envelope: bool | None = True
    concurrency: int = 1
    #: The least seconds between two requests.
    spacing: float = 0
    format: str = STANDARD
    renders: bool = False
    #: A checksum of the endpoint's URL. It is too short to give the URL away.
    address: str = ""


class Wakeup(NamedTuple):
    """A flush that was announced, and that the holder of this must see to."""

    app_id: str
    #: Also the time, by Redis's clock, from which it may start.
    ticket: str


#: How long an app's last attempt took. It is unknown if there was none in the last week.
Pace = Literal["quick", "unknown", "slow"]


class NoFreeSlot(NamedTuple):
    """The caller has no room for an app of this pace. Its ticket is still good."""

    pace: Pace


class Batch(NamedTuple):
    """The events of one request."""

    app_id: str
    #: Names the claim. Only its holder can settle the batch.
    token: str
    webhook_id: str
    time_ms: int
    #: envelope, bare, or unknown if it was cut while the app had no endpoint.
    form: str
    #: How many events it has.
    size: int
    #: Their entries, joined by newlines.
    joined: bytes
    attempt: int
    #: Whether an earlier attempt may have been accepted.
    maybe_accepted: bool
    #: Its place in the wave.
    number: int = 1
    chain: int = 1
    #: replay for a dead letter, probe if it tests a refusal, or unsent among others just cut.
    role: str | None = None
    #: How often it has been refused before this attempt.
    refusals: int = 0
    #: If a later event has been accepted: at how many refusals it counts as the cause.
    proof_at: int | None = None
    #: When Redis handed it out, in seconds by Redis's clock.
    claimed_at: float = 0
    #: The endpoint's when it was cut. It stays if today's URL may have accepted an attempt.
    format: str = STANDARD
    #: Whether that had a `render` then.
    renders: bool = False
    #: What that format made of its events, once it has.
    rendered: bytes | None = None

    @property
    def body(self) -> bytes:
        """The same bytes at every attempt."""
        return self.standard_body if self.rendered is None else self.rendered

    @property
    def standard_body(self) -> bytes:
        events = entries.without_headings(self.joined)
        return build_body(self.webhook_id, self.time_ms, events, envelope=self.form != "bare")

    @property
    def replays(self) -> int:
        """How many of its events were set aside earlier, and are being sent again."""
        return self.size if self.role == "replay" else entries.count_replays(self.joined)

    @property
    def is_replay(self) -> bool:
        return self.replays == self.size

    @property
    def events(self) -> list[Any]:
        return list(map(json.loads, entries.without_headings(self.joined).split(SEPARATOR)))


class Wave(NamedTuple):
    """What one claim holds. Batches of one chain go in order, and chains share no ordering key."""

    batches: list[Batch]
    pace: Pace = "unknown"
    #: If this claim is a takeover, how many the wave has had.
    takeovers: int = 0
    #: After a failure, how many requests may go at once. Each success adds one.
    width: int | None = None
    #: How many claims in a row have ended in a failure.
    failures: int = 0
    #: Seconds since the app began to fail, and since the endpoint began to refuse its events.
    failing_for: float = 0
    refused_for: float = 0
    #: The kinds of refusal for which an event has been set aside in the last week.
    known_refusals: Collection[str] = ()
    #: Seconds until the rate limit allows its first request.
    hold: float = 0
    #: An erasure of some of the app's events has begun, and has not reached Redis yet.
    has_erasure_mark: bool = False


#: What a flush does next: send a wave, arrange a later flush, wait for room, or end.
Step = Wave | Wakeup | NoFreeSlot | None


class Failure(NamedTuple):
    batch: Batch
    outcome: Outcome


class LaterEntries(NamedTuple):
    """Entries that wait behind a batch."""

    entries: list[bytes]
    #: The event log may have others.
    has_more: bool


class BatchRemoval(NamedTuple):
    """A batch has left its wave."""

    #: It was the last, so the claim is over.
    is_the_end: bool
    next_step: Wakeup | None = None


class RefusalFindings(NamedTuple):
    """What the test of a refused event showed."""

    #: The ids of the batches that were refused again after a later one was accepted.
    proven_bad: Container[str] = ()
    #: The test needs a later event, and none waits.
    lacks_probe: bool = False
    #: If the flush had to stop in the test's last part: each suspect's `proof_at`, by its number.
    proof_at: Mapping[int, int] = {}


class BatchDecision(NamedTuple):
    """What to do with the batch of one `Failure`."""

    #: retry it; halve its bytes or narrow its events in new batches; or make it a dead letter as
    #: set_aside, or return it to them.
    action: Literal["retry", "halve", "narrow", "set_aside", "return"]
    #: Whether this attempt or an earlier one may have been accepted.
    maybe_accepted: bool = False
    #: The kind of refusal, if the status may be about the events and not about the endpoint.
    refusal: str | None = None
    #: Whether to show it as the event that blocks the app.
    is_culprit: bool = False
    #: What replaces a retry once the app has failed for `WaveDecision.give_up_after` seconds.
    give_up: Literal["pause", "skip", "narrow"] | None = None
    #: End the lower size limit that earlier 413s set.
    end_size_cap: bool = False
    #: Whether this very attempt may have been accepted.
    is_new_doubt: bool = False
    proof_at: int | None = None


class WaveDecision(NamedTuple):
    """What to do with a wave that was not delivered whole. `policy.decide` makes it."""

    #: One for each failure.
    verdicts: Sequence[BatchDecision] = ()
    #: Seconds until the next attempt, if any batch is to be retried.
    wait: float = 0
    give_up_after: float = 0
    #: Pause the app, since its endpoint is gone.
    gone: bool = False
    #: The app has failed for long enough to tell someone.
    is_incident: bool = False
    #: End the wait as soon as another event comes.
    lacks_probe: bool = False


class Settlement(NamedTuple):
    """What Redis made of an acknowledgement or a release."""

    #: delivered or released; or stale or purged for a claim that was lost.
    result: str
    next_step: Step = None
    #: The claim is still held, and the rest of its wave should be sent.
    go_on: bool = False
    #: For each failure, the `action` or `give_up` that applied, or an operator's skip or split.
    actions: Sequence[str] = ()
    #: Why this paused the app.
    paused: str | None = None
    began_failing: bool = False
    recovered: bool = False

    @property
    def owned(self) -> bool:
        """Whether the claim was still the caller's."""
        return self.result not in ("stale", "purged")
