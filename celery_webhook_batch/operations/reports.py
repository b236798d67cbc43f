"""An operator's read-only views of endpoints, which combine Redis's data with the database's."""

from collections.abc import Iterable, Iterator
from itertools import chain

from celery import Celery

from ..base.encoding import SEPARATOR, AppId, clean_app_id
from ..buffer.inspection import AppStatus, Attempt, StoredEvent, stored_events
from ..runtime.core import Runtime
from .common import known_endpoint, runtime_of


def status(app_id: AppId, *, app: Celery | None = None) -> AppStatus:
    """Return an endpoint's state, backlog, last error and dead letters.

    Raises `UnknownApp` if the app id is unknown, and `DatabaseUnavailable` if the answer depends on
    a database that cannot be read.
    """
    runtime, clean_id = known_endpoint(app_id, app)
    return statuses([clean_id], app=runtime.celery_app)[0]


def statuses(
    app_ids: Iterable[AppId] | None = None,
    *,
    failing: bool = False,
    tenant: AppId | None = None,
    redis_only: bool = False,
    app: Celery | None = None,
) -> list[AppStatus]:
    """Return the statuses of several endpoints, with the worst first.

    The endpoints are those of `app_ids` or of `tenant`, or by default all that have waiting events
    or trouble. `failing` keeps only endpoints that have an error, a pause or dead letters.

    Raises `DatabaseUnavailable` if the database cannot be read, rather than leave stored endpoints
    out or count them as empty. With `redis_only`, the database is not asked.
    """
    runtime = runtime_of(app)
    inspection, tenant_id = runtime.inspection, None if tenant is None else str(tenant)
    wanted_ids = None if app_ids is None else list(map(clean_app_id, app_ids))
    if runtime.hub and not redis_only:
        results = runtime.hub.statuses(wanted_ids, tenant_id)
    else:
        ids_in_redis = inspection.active_apps() if wanted_ids is None else wanted_ids
        results = inspection.statuses(ids_in_redis if tenant_id is None else [])
        results = [status.changed(in_outbox=None) for status in results] if redis_only else results
    # Leave out an endpoint that is listed only because a transaction is committing events for it
    # just now. It has nothing to show yet.
    results = [
        _without_delay_if_unknown(runtime, status)
        for status in results
        if status.failing or (not failing and (wanted_ids or tenant_id or status.events))
    ]
    return sorted(
        results,
        key=lambda status: (
            # These come last, since they wait for the customer and not for the operator.
            status.paused_reason in ("suspended", "unverified", "poll"),
            status.state != "paused",
            not status.attempts,
            not status.dead_letters,
            -(status.oldest_age or 0),
            status.app_id,
        ),
    )


def _without_delay_if_unknown(runtime: Runtime, status: AppStatus) -> AppStatus:
    """Return the status, with no `sender_delay` if this application has no such endpoint.

    No attempt is due for the events of an endpoint that was removed, or is another application's.
    """
    is_unknown = (
        status.sender_delay
        and status.tenant is None
        and not runtime.routes.may_resolve(status.app_id)
    )
    return status.changed(sender_delay=0, sender_error=None) if is_unknown else status


def log(app_id: AppId, *, app: Celery | None = None) -> list[Attempt]:
    """Return up to 100 of an endpoint's delivery attempts of the last week, newest first.

    Raises `UnknownApp` if the app id is unknown.
    """
    runtime, clean_id = known_endpoint(app_id, app)
    return runtime.inspection.attempts(clean_id)


def peek(app_id: AppId, *, grep: str = "", app: Celery | None = None) -> Iterator[StoredEvent]:
    """Iterate over an endpoint's dead letters, and then over its undelivered events in order.

    Nothing is changed. With `grep`, only events whose JSON contains that text, ignoring case, are
    included. Raises `UnknownApp` if the app id is unknown.
    """
    runtime, clean_id = known_endpoint(app_id, app)
    inspection, wanted = runtime.inspection, grep.casefold()
    in_doubt = (
        SEPARATOR.join(append.events) for append in runtime.prepared_events.in_doubt(clean_id)
    )
    hub, outbox = runtime.routes.hub_of(clean_id), runtime.hub and runtime.hub.outbox
    events = chain(
        inspection.dead_letters(clean_id),
        (event for joined in in_doubt for event in stored_events("in doubt", None, joined)),
        (
            StoredEvent("dead", None, text)
            for text in (hub.peek(clean_id, "set_aside") if hub else ())
        ),
        _merge_undelivered(
            inspection.undelivered(clean_id), hub.peek(clean_id, "waiting") if hub else ()
        ),
        (
            event
            for joined in (outbox.peek(clean_id) if outbox else ())
            for event in stored_events("outbox", None, joined)
        ),
    )
    return (event for event in events if wanted in event.json.casefold())


def _merge_undelivered(
    in_redis: Iterable[StoredEvent], in_log: Iterable[str]
) -> Iterator[StoredEvent]:
    """Yield the undelivered events in Redis, and then those that are only in the database."""
    seen = set()
    for event in in_redis:
        seen.add(hash(event.json))
        yield event
    yield from (StoredEvent("waiting", None, text) for text in in_log if hash(text) not in seen)
