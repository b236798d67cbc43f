"""What an operator can do. The hub, if the app is one of its own, is told before Redis is."""

import json
import math
from dataclasses import replace
from datetime import datetime, timezone
from functools import partial

from celery import Celery

from ..base.encoding import SEPARATOR, AppId, build_body, clean_app_id, encode_event, split_body
from ..buffer import Wakeup
from ..buffer.actions import Change, act
from ..buffer.inspection import Attempt
from ..buffer.records import form_of
from ..buffer.store import Argument
from ..config.catalogue import PING
from ..delivery.composing import Composer
from ..delivery.routes import NO_ENDPOINT
from ..delivery.settling import Ending
from ..errors import ConfigurationError, UnknownApp, WebhookBatchError, WrongState
from ..formats.format import STANDARD
from ..runtime.core import Runtime
from ..runtime.flushing import settle_here
from ..runtime.reporting import Reporter
from .common import known_app, runtime_of

_UNREACHABLE = {"disabled": "is disabled", "unverified": "has an unverified URL", "poll": "polls"}


def _act(action: str, runtime: Runtime, app_id: str, **arguments: Argument) -> Change:
    change, ticket = act(runtime.store, action, app_id, **arguments)
    if ticket:
        runtime.wake([Wakeup(app_id, ticket)])
    return change


def _hold_of(runtime: Runtime, app_id: str) -> str:
    hub = runtime.routes.hub_of(app_id)
    stored = hub.endpoints([app_id]).get(app_id) if hub else None
    return (stored and stored.hold) or ""


def pause(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Stop sending. Events still arrive, and wait."""
    runtime, name = known_app(app_id, app)
    hub = runtime.routes.hub_of(name)
    if hub and not hub.set_paused(name, True):
        raise WrongState(f"App {name!r} is paused; `resume` sends its events.")
    if _hold_of(runtime, name) == "poll":
        return Change(name, paused=True)
    change = _act("pause", runtime, name, mirrored=bool(hub))
    Reporter().paused(name, "operator")
    return change


def resume(app_id: AppId, *, app: Celery | None = None) -> Change:
    """End a pause and send at once. `retry_for` starts again."""
    runtime, name = known_app(app_id, app)
    hub = runtime.routes.hub_of(name)
    was_held = hub and hub.set_paused(name, False)
    if (hold := _hold_of(runtime, name)) in _UNREACHABLE:
        if not was_held:
            raise WrongState(
                f"App {name!r} {_UNREACHABLE[hold]}, and resuming does not change that."
            )
        return Change(name, paused=hold != "poll")
    change = _act("resume_or_retry" if was_held else "resume", runtime, name)
    if hub:
        runtime.wake(runtime.window.poke([name]))
    return change


def retry(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Send now, without waiting for the backoff."""
    return _act("retry", *known_app(app_id, app))


def split(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Send the stuck batch's events one to a request, with new ids."""
    return _act("split", *known_app(app_id, app))


def skip(app_id: AppId, *, webhook_id: str | None = None, app: Celery | None = None) -> Change:
    """Make the stuck batch a dead letter, and send the next. With `webhook_id`, only that one."""
    runtime, name = known_app(app_id, app)
    change = _act("skip", runtime, name, id=webhook_id)
    # The next flush would do it, but a paused app has none.
    runtime.user_context.as_task(partial(settle_here, runtime, name, Ending()))
    return change


def replay(app_id: AppId, *, app: Celery | None = None) -> Change:
    """Send the dead letters again, with their ids and bodies."""
    runtime, name = known_app(app_id, app)
    published = 0
    if (hub := runtime.routes.hub_of(name)) and (published := hub.replay(name)):
        if _hold_of(runtime, name) == "poll":
            return Change(name, events=published)
        runtime.wake(runtime.window.poke([name]))
    try:
        change = _act("replay", runtime, name)
    except WrongState:
        [status] = runtime.inspection.statuses([name])
        if published:
            return Change(name, events=published, paused=status.state == "paused")
        if status.in_doubt:
            raise WrongState(
                f"App {name!r} has only events in doubt. If their transactions committed, "
                "send them with `replay --in-doubt`, or `replay_in_doubt`."
            ) from None
        raise
    return replace(change, events=change.events + published)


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
    [status] = runtime.inspection.statuses([name])
    return Change(name, events=confirmed, paused=status.state == "paused")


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
    # The database first, or a worker could bring its events back.
    in_database = runtime.hub.purge(name) if runtime.hub else 0
    change = _act("purge", runtime, name)
    return replace(change, events=change.events + in_database)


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
    if not route.settings.format_named(its_format).render:
        return resend_as(runtime, name, webhook_id, body, its_format)
    if change := runtime.hub and runtime.hub.resend(name, webhook_id):
        return change  # With its events, by which an erasure finds it.
    if split_body(webhook_id, body)[0] is not None:  # It went before the format was changed.
        return resend_as(runtime, name, webhook_id, body, STANDARD)
    # Its events are not known, so the body stands for them wherever they are shown or searched.
    is_json = body.startswith((b"{", b"["))
    event = encode_event(json.loads(body) if is_json else body.decode(), 6 * len(body) + 2)
    is_batch = route.limits.envelope and body.startswith(b"[")
    standard = build_body(webhook_id, 0, event, envelope=bool(is_batch))
    return resend_as(runtime, name, webhook_id, standard, its_format, body.decode())


def resend_as(
    runtime: Runtime,
    app_id: str,
    webhook_id: str,
    standard_body: bytes,
    its_format: str,
    rendered: str | None = None,
) -> Change:
    """For the history, which knows a request's events and its format as well as its body."""
    time_ms, events = split_body(webhook_id, standard_body)
    return _act(
        "resend",
        runtime,
        app_id,
        limit=runtime.settings.max_backlog_bytes,
        id=webhook_id,
        time_ms=str(time_ms or 0),
        form=form_of(envelope=time_ms is not None, format=its_format, renders=bool(rendered)),
        count=len(events),
        events=SEPARATOR.join(events).decode(),
        body=rendered,
    )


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
    runtime, name = runtime_of(app), clean_app_id(app_id)
    runtime.routes.check(name)

    def send() -> Attempt:
        settings, endpoint, problem, *_ = route = runtime.routes.resolve(name)
        if state := _UNREACHABLE.get(route.hold or ""):
            raise WrongState(f"App {name!r} {state}, so nothing is sent to it.")
        if endpoint is None:
            kind = UnknownApp if problem == NO_ENDPOINT else ConfigurationError
            raise kind(f"Cannot ping app {name!r}: {problem.rstrip('.')}.")
        now = datetime.now(timezone.utc)
        given = event or (route.hub and route.hub.test_event(route.stored))
        fields = json.loads(given) if given else {"type": PING}
        quick = route._replace(settings=replace(settings, timeout=min(settings.timeout, timeout)))
        composer = Composer(name, quick, endpoint, runtime.sender)
        batch = composer.batch_of(
            [encode_event({**fields, "test": True}, settings.max_event_bytes)]
        )
        got = runtime.sender.send(composer.compose(batch, is_test=True))
        return Attempt(
            now,
            batch.webhook_id,
            1,
            got.status,
            got.error,
            got.duration,
            got.response,
            got.delivered,
        )

    return runtime.user_context.as_task(send)
