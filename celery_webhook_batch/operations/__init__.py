"""What an operator can see and do. The command line, the admin and the metrics use only these.

Each function takes the Celery `app`, by default the current one. An action is atomic, is safe
beside a running flush and needs no worker. `UnknownApp` and `WrongState` say why one was refused.
"""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from itertools import accumulate, chain

from celery import Celery

from ..base.encoding import SEPARATOR, AppId, build_body, clean_app_id, split_body
from ..buffer import Wakeup
from ..buffer.actions import Change, act
from ..buffer.claims import DURATION_BUCKETS
from ..buffer.inspection import AppStatus, Attempt, StoredEvent, unjoin
from ..buffer.store import Argument
from ..config import plugins
from ..delivery.routes import NO_ENDPOINT, ResolverFailed
from ..errors import ConfigurationError, UnknownApp, WebhookBatchError, WrongState
from ..runtime.celery_apps import find_celery_app
from ..runtime.core import Runtime, runtime_for
from ..runtime.reporting import SignalObserver

__all__ = [
    "AppStatus",
    "Attempt",
    "Change",
    "Metrics",
    "StoredEvent",
    "log",
    "metrics",
    "pause",
    "peek",
    "ping",
    "purge",
    "purge_in_doubt",
    "replay",
    "resend",
    "resume",
    "resume_or_retry",
    "retry",
    "skip",
    "split",
    "status",
    "statuses",
]

STATES = ("scheduled", "sending", "waiting", "paused", "idle")
OUTCOMES = ("delivered", "rejected", "error", "abandoned")


@dataclass(frozen=True)
class Metrics:
    #: The apps with work or trouble.
    apps: list[AppStatus]
    #: Attempts by outcome: delivered, rejected (another status), error (none) or abandoned.
    attempts: dict[str, int]
    events_delivered: int
    #: Upper bounds in seconds, each with the number of attempts at or under it.
    duration_buckets: list[tuple[str, int]]
    duration_sum: float
    recovery_age: float | None

    @property
    def apps_by_state(self) -> dict[str, int]:
        counts = Counter(one.state for one in self.apps)
        return {state: counts[state] for state in STATES}


def _runtime(app: Celery | None) -> Runtime:
    return runtime_for(app or find_celery_app())


def _known(app_id: AppId, app: Celery | None) -> tuple[Runtime, str]:
    """An app is known if anything is stored for it, or it has an endpoint."""
    runtime, name = _runtime(app), clean_app_id(app_id)
    inspection = runtime.inspection
    [stored] = inspection.statuses([name])
    if not (stored.bytes or stored.failing or inspection.attempts(name)):
        runtime.routes.check(name)
        if _has_no_endpoint(runtime, name):
            raise UnknownApp(f"App {name!r} has no endpoint, and nothing is stored for it.")
    return runtime, name


def _has_no_endpoint(runtime: Runtime, app_id: str) -> bool:
    try:
        route = runtime.user_context.as_task(lambda: runtime.routes.resolve(app_id))
    except ResolverFailed:
        return False
    return route.problem == NO_ENDPOINT


def _act(action: str, runtime: Runtime, app_id: str, **arguments: Argument) -> Change:
    change, ticket = act(runtime.store, action, app_id, **arguments)
    if ticket:
        runtime.wake([Wakeup(app_id, ticket)])
    return change


def status(app_id: AppId, *, app: Celery | None = None) -> AppStatus:
    runtime, name = _known(app_id, app)
    return statuses([name], app=runtime.celery_app)[0]


def _with_outboxes(stored: AppStatus, outboxes: list[dict[str, plugins.Backlog]]) -> AppStatus:
    for backlog in filter(None, (outbox.get(stored.app_id) for outbox in outboxes)):
        stored = replace(
            stored,
            state="scheduled" if stored.state == "idle" else stored.state,
            events=stored.events + backlog.events,
            in_outbox=stored.in_outbox + backlog.events,
            oldest_age=max(stored.oldest_age or 0, backlog.oldest_age),
        )
    return stored


def statuses(
    app_ids: Iterable[AppId] | None = None, *, failing: bool = False, app: Celery | None = None
) -> list[AppStatus]:
    """These apps, or all that have work or trouble; the worst first."""
    inspection = _runtime(app).inspection
    wanted = None if app_ids is None else list(map(clean_app_id, app_ids))
    outboxes = [store.backlogs(wanted) for store in plugins.transaction_stores]
    names = list({*inspection.active_apps(), *chain(*outboxes)}) if wanted is None else wanted
    found = [_with_outboxes(one, outboxes) for one in inspection.statuses(names)]
    # An app whose only trace is a transaction that is committing just now has nothing to show.
    found = [one for one in found if one.failing or (not failing and (wanted or one.events))]
    return sorted(
        found,
        key=lambda one: (
            one.state != "paused",
            not one.attempts,
            not one.dead_letters,
            -(one.oldest_age or 0),
            one.app_id,
        ),
    )


def log(app_id: AppId, *, app: Celery | None = None) -> list[Attempt]:
    """Up to 100 attempts of the last week, newest first."""
    runtime, name = _known(app_id, app)
    return runtime.inspection.attempts(name)


def peek(app_id: AppId, *, grep: str = "", app: Celery | None = None) -> Iterator[StoredEvent]:
    """Dead letters, then undelivered events in their order; only those with `grep`, in any case."""
    runtime, name = _known(app_id, app)
    inspection, wanted = runtime.inspection, grep.casefold()
    in_doubt = (SEPARATOR.join(one.events) for one in runtime.prepared_events.in_doubt(name))
    in_outbox = (joined for store in plugins.transaction_stores for joined in store.peek(name))
    events = chain(
        inspection.dead_letters(name),
        (event for joined in in_doubt for event in unjoin("in doubt", None, joined)),
        inspection.undelivered(name),
        (event for joined in in_outbox for event in unjoin("outbox", None, joined)),
    )
    return (event for event in events if wanted in event.json.casefold())


def metrics(*, app: Celery | None = None) -> Metrics:
    inspection = _runtime(app).inspection
    counters = inspection.counters()
    running = accumulate(counters[f"duration:{bucket}"] for bucket in DURATION_BUCKETS)
    return Metrics(
        statuses(app=app),
        {outcome: counters[f"attempts:{outcome}"] for outcome in OUTCOMES},
        counters["events_delivered"],
        list(zip(DURATION_BUCKETS, running, strict=True)),
        counters["duration_ms"] / 1000,
        _runtime(app).schedule.heartbeat().age,
    )


def pause(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Stop sending. Events still arrive, and wait."""
    runtime, name = _known(app_id, app)
    change = _act("pause", runtime, name)
    SignalObserver().paused(name, "operator")
    return change


def resume(app_id: AppId, *, app: Celery | None = None) -> Change:
    """End a pause and send at once. `retry_for` starts again."""
    return _act("resume", *_known(app_id, app))


def retry(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Send now, without waiting for the backoff."""
    return _act("retry", *_known(app_id, app))


def resume_or_retry(app_id: AppId, *, app: Celery | None = None) -> Change:
    """`resume` or `retry`, whichever applies, if either. For when an endpoint was corrected."""
    return _act("resume_or_retry", _runtime(app), clean_app_id(app_id))


def split(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Send the stuck batch's events one to a request, with new ids."""
    return _act("split", *_known(app_id, app))


def skip(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Make the stuck batch a dead letter, and send the next."""
    return _act("skip", *_known(app_id, app))


def replay(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Send the dead letters again, with their ids and bodies; and the events that are in doubt."""
    runtime, name = _known(app_id, app)
    confirmed = 0
    for append in runtime.prepared_events.in_doubt(name):
        [result] = runtime.appender.append([append], admitted=True)
        if isinstance(result, WebhookBatchError):
            raise result
        runtime.wake([Wakeup(name, result)] if result else [])
        confirmed += len(append.events)
    try:
        change = _act("replay", runtime, name)
    except WrongState:
        if not confirmed:
            raise
        change = Change(name, paused=runtime.inspection.statuses([name])[0].state == "paused")
    return replace(change, events=change.events + confirmed)


def purge_in_doubt(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Erase only the events that are in doubt, once their transactions are known to have failed."""
    runtime, name = _known(app_id, app)
    erased = 0
    for append in runtime.prepared_events.in_doubt(name):
        runtime.prepared_events.cancel([append])
        erased += len(append.events)
    return Change(name, events=erased)


def purge(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Erase all that is stored for the app. Its endpoint may be gone already."""
    runtime, name = _runtime(app), clean_app_id(app_id)
    # The outbox first, or a relay could bring its events back.
    in_outbox = sum(erase(name) for erase in plugins.erasers)
    change = _act("purge", runtime, name)
    return replace(change, events=change.events + in_outbox)


def resend(app_id: AppId, webhook_id: str, body: bytes, *, app: Celery | None = None) -> Change:
    """Send a past batch again, ahead of the waiting events. `body` is what a signal gave."""
    time_ms, events = split_body(webhook_id, body)
    return _act(
        "resend",
        *_known(app_id, app),
        id=webhook_id,
        time_ms=str(time_ms or 0),
        form="bare" if time_ms is None else "envelope",
        count=len(events),
        events=SEPARATOR.join(events).decode(),
    )


def ping(app_id: AppId, *, app: Celery | None = None) -> Attempt:
    """Send one signed test event from this process, past the buffer, and give the answer."""
    runtime, name = _runtime(app), clean_app_id(app_id)
    runtime.routes.check(name)

    def send() -> Attempt:
        settings, endpoint, problem, _ = runtime.routes.resolve(name)
        if endpoint is None:
            kind = UnknownApp if problem == NO_ENDPOINT else ConfigurationError
            raise kind(f"Cannot ping app {name!r}: {problem.rstrip('.')}.")
        now, webhook_id = datetime.now(timezone.utc), f"msg_{os.urandom(16).hex()}"
        event, time_ms = b'{"type":"webhook.ping"}', int(now.timestamp() * 1000)
        body = build_body(webhook_id, time_ms, event, envelope=endpoint.envelope)
        got = runtime.sender.send(runtime.sender.prepare(endpoint, webhook_id, body, settings))
        return Attempt(
            now, webhook_id, 1, got.status, got.error, got.duration, got.response, got.delivered
        )

    return runtime.user_context.as_task(send)
