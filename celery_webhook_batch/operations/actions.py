"""What an operator can do. For a stored endpoint, the hub does it."""

import json
import math
from contextlib import suppress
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
from ..runtime.reporter import Reporter
from .common import known_app, runtime_of
from .reports import statuses


def _act(action: str, app_id: AppId, celery_app: Celery | None, **arguments: Argument) -> Change:
    runtime, name = known_app(app_id, celery_app)
    if (hub := runtime.routes.hub_of(name)) and (change := hub.act(action, name, **arguments)):
        return change
    change = actions.act(runtime, action, name, **arguments)
    if action == "pause":
        Reporter().paused(name, "operator")
    return change


def pause(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Stop sending. Events still arrive, and wait."""
    return _act("pause", app_id, app)


def resume(app_id: AppId, *, app: Celery | None = None) -> Change:
    """End a pause and send at once. `retry_for` starts again."""
    return _act("resume", app_id, app)


def retry(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Send now, without waiting for the backoff."""
    return _act("retry", app_id, app)


def split(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Send the stuck batch's events one to a request, with new ids."""
    return _act("split", app_id, app)


def skip(app_id: AppId, *, webhook_id: str | None = None, app: Celery | None = None) -> Change:
    """Make the stuck batch a dead letter, and send the next. With `webhook_id`, only that one."""
    return _act("skip", app_id, app, id=webhook_id)


def replay(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Send the dead letters again, with their ids and bodies."""
    try:
        return _act("replay", app_id, app)
    except WrongState:
        [status] = statuses([app_id], redis_only=True, app=app)
        if status.in_doubt:
            raise WrongState(
                f"App {status.app_id!r} has only events in doubt. If their transactions committed, "
                "send them with `replay --in-doubt`, or `replay_in_doubt`."
            ) from None
        raise


def replay_in_doubt(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Send the events that are in doubt, once their transactions are known to have committed."""
    runtime, name = known_app(app_id, app)
    confirmed = 0
    for append in runtime.prepared_events.in_doubt(name):
        [result] = runtime.appender.append([append], admitted=True)
        if isinstance(result, WebhookBatchError):
            raise result
        runtime.wake([Wakeup(name, result)] if result else [])
        confirmed += len(append.events)
    return _with_pause(Change(name, events=confirmed), app)


def purge_in_doubt(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Erase only the events that are in doubt, once their transactions are known to have failed."""
    runtime, name = known_app(app_id, app)
    erased = 0
    for append in runtime.prepared_events.in_doubt(name):
        runtime.prepared_events.cancel([append])
        erased += len(append.events)
    return Change(name, events=erased)


def purge(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Erase all that is stored for the app. Its endpoint may be gone already."""
    runtime, name = runtime_of(app), clean_app_id(app_id)
    return runtime.hub.purge(name) if runtime.hub else actions.act(runtime, "purge", name)


def resend(
    app_id: AppId,
    webhook_id: str,
    body: bytes,
    *,
    app: Celery | None = None,
) -> Change:
    """Send a past batch again, ahead of the waiting events, unless it is on its way already.

    `body` is what a signal gave. Raises `BufferFull` if the app's backlog has no room for it.
    """
    runtime, name = known_app(app_id, app)
    route = runtime.user_context.as_task(partial(runtime.routes.resolve, name))
    its_format = route.limits.format

    def queue(standard_body: bytes, in_format: str, rendered: str | None = None) -> Change:
        change = actions.resend(runtime, name, webhook_id, standard_body, in_format, rendered)
        return replace(change, paused=True) if route.hold else change

    if not route.settings.format_named(its_format).render:
        return queue(body, its_format)
    if change := runtime.hub and runtime.hub.resend(name, webhook_id):
        return change  # With its events, by which an erasure finds it.
    if split_body(webhook_id, body)[0] is not None:  # It went before the format was changed.
        return queue(body, STANDARD)
    # Its events are not known, so the body stands for them wherever they are shown or searched.
    is_json = body.startswith((b"{", b"["))
    event = encode_event(
        json.loads(body) if is_json else body.decode(), 6 * len(body) + 2, max_depth=ANY_DEPTH
    )
    is_batch = route.limits.envelope and body.startswith(b"[")
    standard = build_body(webhook_id, 0, event, envelope=bool(is_batch))
    return queue(standard, its_format, body.decode())


def ping(
    app_id: AppId,
    *,
    event: bytes | None = None,
    timeout: float = math.inf,
    app: Celery | None = None,
) -> Attempt:
    """Send one signed test event from this process, past the buffer, and give the answer.

    `event` is the JSON of an object, to which `"test": true` is added.
    `timeout` can shorten the endpoint's own.
    """
    return actions.ping(runtime_of(app), clean_app_id(app_id), event, timeout)


def _with_pause(change: Change, celery_app: Celery | None) -> Change:
    """Say whether the app is paused, which for a stored endpoint only its row knows."""
    with suppress(DatabaseUnavailable):  # The action is done all the same.
        [status] = statuses([change.app_id], app=celery_app)
        return replace(change, paused=status.state == "paused")
    return change
