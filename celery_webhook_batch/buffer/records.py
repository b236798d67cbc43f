"""The records that callers pass to the Redis buffer, and those that it returns."""

import json
from collections.abc import Collection, Container, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from ..base import entries, tracing
from ..base.encoding import SEPARATOR, build_body, clean_app_id, clean_key
from ..base.outcome import Outcome
from ..formats.format import STANDARD

#: The prefix that marks a member of an endpoint's `refusals` set as a rendering failure. The reason
#: why the format failed for an event follows it.
UNRENDERED = "render "


def form_of(*, envelope: bool, format: str, renders: bool) -> str:
    """Return a batch's `form` field, which records in Redis how its body is to be built.

    The value is "envelope" or "bare". For a format other than the standard one, ":<format>"
    follows, and then ":render" if the format has a `render` function.
    """
    form = "envelope" if envelope else "bare"
    return form if format == STANDARD else f"{form}:{format}{':render' * renders}"


class Append(NamedTuple):
    """Encoded events to add to one endpoint's backlog, either all of them or none."""

    app_id: str
    #: Each is an entry: the event's JSON, perhaps after a heading of metadata.
    events: Sequence[bytes]
    idempotency_key: str | None = None
    #: If the events were prepared before a commit, the name of their record in Redis. Storing the
    #: append deletes that record.
    prepared: str | None = None

    @classmethod
    def from_call(
        cls, app_id: object, events: list[bytes], idempotency_key: object, ordering_key: object
    ) -> "Append":
        """Validate the app id and the two keys, and return an `Append` for the encoded events.

        The ordering key's digest and the current tracing span, if there are any, are put before
        each event's JSON as metadata.
        """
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
    """The size and format of the batches that an endpoint takes, and how fast it takes them."""

    max_events: int
    max_bytes: int
    #: Whether events are wrapped in an envelope, or sent one to a request. It is `None` if the app
    #: id has no endpoint, in which case nothing will be sent.
    envelope: bool | None = True
    concurrency: int = 1
    #: The minimum seconds between two requests, under the endpoint's rate limit.
    spacing: float = 0
    format: str = STANDARD
    #: Whether the format has a `render` function.
    renders: bool = False
    #: A checksum of the endpoint's URL, to notice a change. It is too short to reveal the URL.
    address: str = ""
    #: Whether a batch ends before a second event with the same ordering key, or with none.
    one_per_key: bool = False


class Wakeup(NamedTuple):
    """A flush (one run of sending for one endpoint) that is scheduled in Redis but not started.

    Code that gets a `Wakeup` must either run the flush or publish a Celery message that runs it.
    """

    app_id: str
    #: Identifies the scheduled flush. It is also the flush's earliest start, in seconds since the
    #: epoch by Redis's clock.
    ticket: str


#: Whether an endpoint's last attempt was quick or slow; "unknown" if it had none in the last week.
Pace = Literal["quick", "unknown", "slow"]


class NoFreeSlot(NamedTuple):
    """The result when a worker asks for batches but has no capacity for so slow an endpoint.

    A worker limits how many of its concurrent flushes may go to slow endpoints. No batch was
    claimed, so the same scheduled flush can be tried again later.
    """

    pace: Pace


class Batch(NamedTuple):
    """The events of one HTTP request, which a worker has claimed in Redis in order to send them."""

    app_id: str
    #: The claim token. Only its holder can acknowledge or release the batch.
    token: str
    webhook_id: str
    time_ms: int
    #: "envelope" or "bare" (one event, unwrapped). It is "unknown" if the batch was built while the
    #: app id had no endpoint.
    form: str
    #: The number of events.
    size: int
    #: The events' entries (JSON, perhaps after a heading of metadata), joined by newlines.
    joined: bytes
    attempt: int
    #: Whether an earlier attempt may have been accepted.
    maybe_accepted: bool
    #: The batch's position in its wave (the batches claimed together), from 1.
    number: int = 1
    #: Batches with the same chain number must be sent in order.
    chain: int = 1
    #: "replay" for a dead letter that is sent again; "probe" for a later event that is sent to test
    #: a refusal; "unsent" for a batch that was built with others and has had no attempt yet.
    role: str | None = None
    #: How many times the endpoint refused the batch before this attempt.
    refusals: int = 0
    #: The number of refusals at which the event counts as bad and is set aside. It is set only
    #: after the endpoint has accepted a later event.
    proof_at: int | None = None
    #: When the batch was claimed, in seconds since the epoch by Redis's clock.
    claimed_at: float = 0
    #: The endpoint's format when the batch was built. The batch keeps this format after a change if
    #: the current URL may already have accepted the batch.
    format: str = STANDARD
    #: Whether that format had a `render` function when the batch was built.
    renders: bool = False
    #: The body that the format rendered, or `None` if none has been rendered.
    rendered: bytes | None = None
    #: For the role "replay": a time that is new for each resend, and the same at each retry of it.
    queued_again_ms: int = 0

    @property
    def body(self) -> bytes:
        """Return the request's body, which is the same at every attempt."""
        return self.standard_body if self.rendered is None else self.rendered

    @property
    def standard_body(self) -> bytes:
        """Return the request body in the standard format, even if the batch uses another format."""
        events = entries.without_headings(self.joined)
        return build_body(self.webhook_id, self.time_ms, events, envelope=self.form != "bare")

    @property
    def replays(self) -> int:
        """Return how many of the batch's events are dead letters that are being sent again."""
        return self.size if self.role == "replay" else entries.count_replays(self.joined)

    @property
    def is_replay(self) -> bool:
        """Return whether every event in the batch is a dead letter that is being sent again."""
        return self.replays == self.size

    @property
    def events(self) -> list[Any]:
        """Return the events, decoded from JSON."""
        return list(map(json.loads, entries.without_headings(self.joined).split(SEPARATOR)))


class Wave(NamedTuple):
    """The batches of one endpoint that a worker has claimed together.

    The batches are divided into chains. The batches of one chain must be sent in order. Different
    chains share no ordering key, so they can be sent in parallel.
    """

    batches: list[Batch]
    pace: Pace = "unknown"
    #: If this claim took over an expired one, how many takeovers the wave has had. Otherwise 0.
    takeovers: int = 0
    #: After a failure, how many requests may be in flight at once. Each success adds one.
    width: int | None = None
    #: How many claims in a row have ended in a failure.
    failures: int = 0
    #: Seconds since the endpoint began to fail.
    failing_for: float = 0
    #: Seconds since the endpoint began to refuse these events.
    refused_for: float = 0
    #: The kinds of refusal for which an event has been set aside in the last week.
    known_refusals: Collection[str] = ()
    #: Seconds until the rate limit allows the wave's first request.
    rate_limit_wait: float = 0
    #: Whether an erasure of some of the endpoint's events has begun, and has not reached Redis.
    has_erasure_mark: bool = False


#: What a flush does next: send a wave, arrange a later flush, wait for a free slot, or end.
Step = Wave | Wakeup | NoFreeSlot | None


class Failure(NamedTuple):
    """A batch and the outcome of a failed attempt to send it."""

    batch: Batch
    outcome: Outcome


class LaterEntries(NamedTuple):
    """A sample of the events that wait in Redis behind a batch whose body could not be rendered.

    The worker passes the sample to the endpoint's body format. That shows whether the format fails
    for every event, or only for that batch.
    """

    entries: list[bytes]
    #: Whether the event log may have waiting events that are not in Redis.
    has_more: bool


class BatchRemoval(NamedTuple):
    """The result of removing one batch from the batches that a worker has claimed.

    The batch is removed because its request body could not be rendered.
    """

    #: Whether no batch is left in the wave, so that the claim has ended.
    ended_claim: bool
    next_step: Wakeup | None = None


class RefusalFindings(NamedTuple):
    """The result of a test to find out why an endpoint refused a batch.

    Either the batch has a bad event, or the endpoint refuses everything. The test sends a later
    event to tell which.
    """

    #: The webhook ids of the batches that were refused again after a later batch was accepted.
    proven_bad: Container[str] = ()
    #: Whether the test needs a later event to send as a probe, and none is waiting.
    lacks_probe: bool = False
    #: Set if a probe was accepted, but the flush had to stop before the test was over. It maps each
    #: suspect batch's number to the count of refusals at which the batch is proven bad.
    proof_at: Mapping[int, int] = {}


class BatchDecision(NamedTuple):
    """What to do with one batch after a failed attempt."""

    #: One of:
    #: - "retry": send the same batch again later.
    #: - "halve": split its events into new batches of half as many bytes.
    #: - "narrow": split its events into new batches of half as many events.
    #: - "set_aside": make the batch a dead letter.
    #: - "return": make a replayed batch a dead letter again.
    action: Literal["retry", "halve", "narrow", "set_aside", "return"]
    #: Whether this attempt or an earlier one may have been accepted.
    maybe_accepted: bool = False
    #: The kind of refusal, if the status may be about the events and not about the endpoint.
    refusal: str | None = None
    #: Whether the status should show this batch's event as the one that blocks the endpoint.
    is_culprit: bool = False
    #: The action that replaces "retry" once the endpoint has been failing for
    #: `WaveDecision.give_up_after` seconds.
    give_up: Literal["pause", "skip", "narrow"] | None = None
    #: Whether to lift the lower size limit that earlier 413 responses set.
    end_size_cap: bool = False
    #: Whether this attempt itself may have been accepted, regardless of earlier attempts.
    is_new_doubt: bool = False
    #: The value to store as `Batch.proof_at`.
    proof_at: int | None = None


class WaveDecision(NamedTuple):
    """What to do with the claimed batches when not all were delivered. See `policy.decide`."""

    #: A decision for each failed batch, in the order of the failures.
    batch_decisions: Sequence[BatchDecision] = ()
    #: Seconds until the next attempt, if any batch is to be retried.
    wait: float = 0
    #: After this many seconds of failures, a batch's `give_up` action replaces its retry.
    give_up_after: float = 0
    #: Whether to pause the endpoint because it answered that it is gone.
    gone: bool = False
    #: Whether the endpoint has failed for long enough to send the `app_failing` signal.
    is_incident: bool = False
    #: Whether to retry as soon as another event arrives, which can then be sent as a probe.
    lacks_probe: bool = False


class Settlement(NamedTuple):
    """Redis's answer when a worker reports a delivered batch, or gives back undelivered ones."""

    #: "delivered" or "released". If the caller had lost its claim, "stale" or "purged".
    result: str
    next_step: Step = None
    #: Whether the claim is still held, and the rest of the wave should be sent.
    go_on: bool = False
    #: What was done with each failed batch: its decision's `action` or `give_up`, an operator's
    #: "skip" or "split", or "superseded" if it had left the wave with an earlier batch.
    actions: Sequence[str] = ()
    #: If the release paused the endpoint, the reason: "gone" or "exhausted".
    paused: str | None = None
    #: Whether an incident began, which calls for the `app_failing` signal.
    began_failing: bool = False
    #: Whether an incident ended, which calls for the `app_recovered` signal.
    recovered: bool = False

    @property
    def owned(self) -> bool:
        """Return whether the worker still had the right to send the batches that it reported."""
        return self.result not in ("stale", "purged")
