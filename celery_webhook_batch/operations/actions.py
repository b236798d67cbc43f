"""An operator's actions on an endpoint, such as pause, retry, skip, replay and purge.

An action on a stored endpoint (a row in the database) is passed on to the hub, the part of the
package that owns those rows. Other actions run directly in Redis.
"""

import json
import math
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial

from celery import Celery

from ..base.encoding import ANY_DEPTH, AppId, build_body, clean_app_id, encode_event, split_body
from ..buffer import Wakeup
from ..buffer.actions import Change
from ..buffer.inspection import Attempt
from ..buffer.scripts import Argument
from ..errors import DatabaseUnavailable, WebhookBatchError, WrongState
from ..formats.format import STANDARD
from ..runtime import actions
from ..runtime.core import Runtime
from ..runtime.reporter import Reporter
from .common import known_endpoint, runtime_of
from .reports import statuses


def _run_action(
    action: str, app_id: AppId, celery_app: Celery | None, **arguments: Argument
) -> Change:
    """Run an operator action, such as "pause" or "skip", on an endpoint, and return its result.

    If the endpoint is defined in the database, the database layer is offered the action first. An
    action that is not handled there is applied directly in Redis.
    """
    runtime, clean_id = known_endpoint(app_id, celery_app)
    if (hub := runtime.routes.hub_of(clean_id)) and (
        change := hub.act(action, clean_id, **arguments)
    ):
        return change
    change = actions.act(runtime, action, clean_id, **arguments)
    if action == "pause":
        Reporter().paused(clean_id, "operator")
    return change


def _recording(
    runtime: Runtime, action: str, app_id: str, **arguments: object
) -> AbstractContextManager[None]:
    """Return a context manager that adds the action to the audit log.

    It does nothing unless the endpoint is one in the database.
    """
    hub = runtime.routes.hub_of(app_id)
    return hub.recording(action, app_id, **arguments) if hub else nullcontext()


def pause(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Stop sending to an endpoint. New events are still accepted, and wait until `resume`.

    Raises `WrongState` if the endpoint is already paused or is disabled, and `UnknownApp` if the
    app id is unknown.
    """
    return _run_action("pause", app_id, app)


def resume(app_id: AppId, *, app: Celery | None = None) -> Change:
    """End an endpoint's pause, and send its waiting events at once.

    The time limit on retries (`retry_for`) starts again. Raises `WrongState` if the endpoint is not
    paused, or if resuming would not restart delivery, as with a disabled endpoint.
    """
    return _run_action("resume", app_id, app)


def retry(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Send an endpoint's waiting events now, without waiting for the next scheduled retry.

    Raises `WrongState` if the endpoint is paused, has an attempt in flight or has nothing to send.
    """
    return _run_action("retry", app_id, app)


def split(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Send each event of an endpoint's failing batch in its own request, with a new webhook id.

    If an attempt is in flight, the split happens only if that attempt fails, and the returned
    `Change` has `deferred` set. Raises `WrongState` if no batch is failing.
    """
    return _run_action("split", app_id, app)


def skip(app_id: AppId, *, webhook_id: str | None = None, app: Celery | None = None) -> Change:
    """Make an endpoint's failing batch a dead letter, so that the next batch can be sent.

    If an attempt is in flight, the skip happens only if that attempt fails, and the returned
    `Change` has `deferred` set. Raises `WrongState` if no batch is failing, or if `webhook_id` is
    given and the failing batch has another id.
    """
    return _run_action("skip", app_id, app, id=webhook_id)


def replay(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Send an endpoint's dead letters again, with their original webhook ids and bodies.

    The returned `Change` counts their events. Raises `WrongState` if there are no dead letters.
    """
    try:
        return _run_action("replay", app_id, app)
    except WrongState:
        [status] = statuses([app_id], redis_only=True, app=app)
        if status.in_doubt:
            raise WrongState(
                f"Endpoint {status.app_id!r} has only events in doubt. If their transactions "
                "committed, send them with `replay --in-doubt`, or `replay_in_doubt`."
            ) from None
        raise


def replay_in_doubt(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Send an endpoint's in-doubt events, and return a `Change` that counts them.

    Events are stored in Redis just before their database transaction commits, and are held back
    until the commit is reported. They are in doubt if the process never reported whether it
    committed. Call this once you have checked that the transactions did commit.
    """
    runtime, clean_id = known_endpoint(app_id, app)
    confirmed = 0
    with _recording(runtime, "replay_in_doubt", clean_id):
        for append in runtime.prepared_events.in_doubt(clean_id):
            [result] = runtime.appender.append([append], admitted=True)
            if isinstance(result, WebhookBatchError):
                raise result
            runtime.dispatch_flushes([Wakeup(clean_id, result)] if result else [])
            confirmed += len(append.events)
    return _with_pause(Change(clean_id, events=confirmed), app)


def purge_in_doubt(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Erase an endpoint's in-doubt events, and return a `Change` that counts them.

    Events are stored in Redis just before their database transaction commits, and are held back
    until the commit is reported. They are in doubt if the process never reported whether it
    committed. Call this once you have checked that the transactions did not commit. Other events
    stay.
    """
    runtime, clean_id = known_endpoint(app_id, app)
    erased = 0
    with _recording(runtime, "purge_in_doubt", clean_id):
        for append in runtime.prepared_events.in_doubt(clean_id):
            runtime.prepared_events.cancel([append])
            erased += len(append.events)
    return Change(clean_id, events=erased)


def purge(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Erase all that is stored for an endpoint, including its waiting events and dead letters.

    This also works after the endpoint was removed. The returned `Change` counts the erased events.
    """
    runtime, clean_id = runtime_of(app), clean_app_id(app_id)
    return runtime.hub.purge(clean_id) if runtime.hub else actions.act(runtime, "purge", clean_id)


def resend(
    app_id: AppId,
    webhook_id: str,
    body: bytes,
    *,
    app: Celery | None = None,
) -> Change:
    """Send a past batch again, ahead of the waiting events, unless it is already on its way.

    Pass the `webhook_id` and `body` that a signal such as `batch_delivered` reported for the batch.
    Raises `BufferFull` if the endpoint's backlog has no room for the batch.
    """
    runtime, clean_id = known_endpoint(app_id, app)
    route = runtime.user_context.as_task(partial(runtime.routes.resolve, clean_id))
    format_name = route.limits.format

    def queue(standard_body: bytes, in_format: str, rendered: str | None = None) -> Change:
        with _recording(runtime, "resend", clean_id, webhook_id=webhook_id):
            change = actions.resend(
                runtime, clean_id, webhook_id, standard_body, in_format, rendered
            )
        return replace(change, paused=True) if route.hold else change

    if not route.settings.format_named(format_name).render:
        return queue(body, format_name)
    if change := runtime.hub and runtime.hub.resend(clean_id, webhook_id):
        # The history has the request's events, by which a later erasure can find the request.
        return change
    if split_body(webhook_id, body)[0] is not None:  # It was sent before the format changed.
        return queue(body, STANDARD)
    # The original events are unknown, so the body stands in for them wherever events are shown or
    # searched.
    is_json = body.startswith((b"{", b"["))
    event = encode_event(
        json.loads(body) if is_json else body.decode(), 6 * len(body) + 2, max_depth=ANY_DEPTH
    )
    is_batch = route.limits.envelope and body.startswith(b"[")
    standard = build_body(webhook_id, 0, event, envelope=bool(is_batch))
    return queue(standard, format_name, body.decode())


def ping(
    app_id: AppId,
    *,
    event: bytes | None = None,
    timeout: float = math.inf,
    app: Celery | None = None,
) -> Attempt:
    """Send one signed test event to an endpoint from this process, and return the `Attempt`.

    The request bypasses the waiting events and is not retried. If it fails, `delivered` is false.
    `event` is the JSON of an object to send, to which `"test": true` is added. `timeout` can
    shorten the endpoint's own timeout. Raises `UnknownApp` if there is no such endpoint, and
    `WrongState` if it is disabled, is suspended, has an unverified URL or polls for its events.
    """
    runtime, clean_id = runtime_of(app), clean_app_id(app_id)
    with _recording(runtime, "send_test", clean_id):
        return actions.ping(runtime, clean_id, event, timeout)


def _with_pause(change: Change, celery_app: Celery | None) -> Change:
    """Return an action's result, with `paused` set to whether the endpoint is paused.

    This reads the endpoint's full status, because some pauses are recorded in the database and not
    in Redis. If the database cannot be read, `change` is returned as it is.
    """
    with suppress(DatabaseUnavailable):  # The action itself has succeeded, so do not raise.
        [status] = statuses([change.app_id], app=celery_app)
        return replace(change, paused=status.state == "paused")
    return change
