"""Carries out an operator's actions in Redis. `operations` and the hub both build on these."""

import json
import math
from dataclasses import replace
from datetime import datetime, timezone
from functools import partial

from ..base.encoding import SEPARATOR, encode_event, split_body
from ..buffer import Wakeup, actions
from ..buffer.actions import Change
from ..buffer.inspection import Attempt
from ..buffer.records import form_of
from ..buffer.scripts import Argument
from ..config.catalogue import PING
from ..delivery.composer import Composer
from ..delivery.routes import NO_ENDPOINT, ResolverFailed
from ..delivery.write_back import FinishedFlush
from ..errors import ConfigurationError, UnknownApp, WrongState
from .core import Runtime
from .inline_flush import write_back_here

#: Why a stored endpoint gets no request of any kind, by its hold.
UNREACHABLE = {"disabled": "is disabled", "unverified": "has an unverified URL", "poll": "polls"}


def require_known(runtime: Runtime, app_id: str) -> None:
    """Raise `UnknownApp` unless Redis holds something for the app, or it has an endpoint."""
    [stored] = runtime.inspection.statuses([app_id])
    if stored.bytes or stored.failing or runtime.inspection.attempts(app_id):
        return
    runtime.routes.check(app_id)
    try:
        route = runtime.user_context.as_task(partial(runtime.routes.resolve, app_id))
    except ResolverFailed:
        return
    if route.problem == NO_ENDPOINT:
        raise UnknownApp(f"App {app_id!r} has no endpoint, and nothing is stored for it.")


def act(runtime: Runtime, action: str, app_id: str, **arguments: Argument) -> Change:
    """Run one of `buffer.actions`, and announce the flush that it calls for."""
    change, ticket = actions.act(runtime.store, action, app_id, **arguments)
    if ticket:
        runtime.wake([Wakeup(app_id, ticket)])
    if action == "skip":  # The next flush would tell the hub, but a paused app has none.
        runtime.user_context.as_task(partial(write_back_here, runtime, app_id, FinishedFlush()))
    return change


def resend(
    runtime: Runtime,
    app_id: str,
    webhook_id: str,
    standard_body: bytes,
    its_format: str,
    rendered: str | None = None,
) -> Change:
    """Queue a past request again, given its events and its format as well as its body."""
    time_ms, events = split_body(webhook_id, standard_body)
    return act(
        runtime,
        "resend",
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
    runtime: Runtime, app_id: str, event: bytes | None = None, timeout: float = math.inf
) -> Attempt:
    """Send one signed test event from this process, past the buffer, and return the answer."""
    runtime.routes.check(app_id)

    def send() -> Attempt:
        settings, endpoint, problem, *_ = route = runtime.routes.resolve(app_id)
        if state := UNREACHABLE.get(route.hold or ""):
            raise WrongState(f"App {app_id!r} {state}, so nothing is sent to it.")
        if endpoint is None:
            kind = UnknownApp if problem == NO_ENDPOINT else ConfigurationError
            raise kind(f"Cannot ping app {app_id!r}: {problem.rstrip('.')}.")
        now = datetime.now(timezone.utc)
        given = event or (route.hub and route.hub.test_event(route.stored))
        fields = json.loads(given) if given else {"type": PING}
        quick = route._replace(settings=replace(settings, timeout=min(settings.timeout, timeout)))
        composer = Composer(app_id, quick, endpoint, runtime.sender)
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
