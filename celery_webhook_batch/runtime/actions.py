"""Carries out an operator's actions, such as skip, resend and ping, in Redis or over HTTP.

Both `operations/` and the code for stored endpoints in `hub/` build on these functions.
"""

import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timezone
from functools import partial

from ..base.encoding import SEPARATOR, encode_event, split_body
from ..base.entries import CAN_EXPIRE
from ..buffer import Wakeup, actions
from ..buffer.actions import Change
from ..buffer.inspection import Attempt
from ..buffer.records import form_of
from ..buffer.scripts import Argument
from ..config.catalogue import PING
from ..delivery.composer import Composer
from ..delivery.expiry import can_expire
from ..delivery.routes import NO_ENDPOINT, ResolverFailed, Route
from ..delivery.write_back import FinishedFlush
from ..errors import ConfigurationError, UnknownApp, WrongState
from ..http.response import WriteHook
from .core import Runtime
from .inline_flush import write_back_inline

#: The values of `Route.hold` for which even a ping is not sent, each with its words for an error.
UNREACHABLE = {
    "disabled": "is disabled",
    "suspended": "belongs to a suspended tenant",
    "unverified": "has an unverified URL",
    "poll": "polls",
}


def require_known(runtime: Runtime, app_id: str) -> None:
    """Raise `UnknownApp` unless the app id has an endpoint, or Redis holds something for it."""
    [status] = runtime.inspection.statuses([app_id])
    if status.bytes or status.failing or runtime.inspection.attempts(app_id):
        return
    runtime.routes.check(app_id)
    try:
        route = runtime.user_context.as_task(partial(runtime.routes.resolve, app_id))
    except ResolverFailed:
        return
    if route.problem == NO_ENDPOINT:
        raise UnknownApp(f"App id {app_id!r} has no endpoint, and nothing is stored for it.")


def act(runtime: Runtime, action: str, app_id: str, **arguments: Argument) -> Change:
    """Run an action from `buffer.actions` on an endpoint, and schedule a flush if one is needed."""
    change, ticket = actions.act(runtime.scripts, action, app_id, **arguments)
    if ticket:
        runtime.dispatch_flushes([Wakeup(app_id, ticket)])
    # The next flush would write the skip to the database, but a paused endpoint has no next flush.
    if action == "skip":
        runtime.user_context.as_task(partial(write_back_inline, runtime, app_id, FinishedFlush()))
    return change


def resend(
    runtime: Runtime,
    app_id: str,
    webhook_id: str,
    standard_body: bytes,
    format_name: str,
    rendered: str | None = None,
) -> Change:
    """Queue a past request to be sent again with the same id and body.

    `standard_body` is the request in the standard format, which supplies its events. `rendered` is
    the body that was really sent, if the format has a `render`.
    """
    time_ms, events = split_body(webhook_id, standard_body)
    entries = (
        CAN_EXPIRE + event if can_expire(runtime.settings, event.decode()) else event
        for event in events
    )
    return act(
        runtime,
        "resend",
        app_id,
        limit=runtime.settings.max_backlog_bytes,
        id=webhook_id,
        time_ms=str(time_ms or 0),
        form=form_of(envelope=time_ms is not None, format=format_name, renders=bool(rendered)),
        count=len(events),
        events=SEPARATOR.join(entries).decode(),
        body=rendered,
    )


def rechecking(check: Callable[[], object], fresh_until: float) -> WriteHook:
    """Return a hook for `Sender.send` that calls `check` if the request starts after `fresh_until`.

    Connecting can take long, and the tenant may be suspended meanwhile. `check` cancels the request
    by raising an error. `fresh_until` is a `time.monotonic()` value.
    """

    @contextmanager
    def write_hook(deadline: float) -> Iterator[None]:
        if time.monotonic() > fresh_until:
            check()
        yield

    return write_hook


def ping(
    runtime: Runtime, app_id: str, event: bytes | None = None, timeout: float = math.inf
) -> Attempt:
    """Send one signed test event from this process, bypassing Redis, and return the attempt."""
    runtime.routes.check(app_id)

    def resolve() -> Route:
        route = runtime.routes.resolve(app_id)
        if state := UNREACHABLE.get(route.hold or ""):
            raise WrongState(f"Endpoint {app_id!r} {state}, so nothing is sent to it.")
        return route

    def send() -> Attempt:
        settings, endpoint, problem, *_ = route = resolve()
        if endpoint is None:
            error_class = UnknownApp if problem == NO_ENDPOINT else ConfigurationError
            raise error_class(f"Cannot ping {app_id!r}: {problem.rstrip('.')}.")
        now = datetime.now(timezone.utc)
        event_json = event or (route.hub and route.hub.test_event(route.stored))
        fields = json.loads(event_json) if event_json else {"type": PING}
        ping_route = route._replace(
            settings=replace(settings, timeout=min(settings.timeout, timeout))
        )
        composer = Composer(app_id, ping_route, endpoint, runtime.sender)
        batch = composer.build_batch(
            [encode_event({**fields, "test": True}, settings.max_event_bytes)]
        )
        request = composer.compose(batch, is_test=True)
        outcome = runtime.sender.send(request, rechecking(resolve, route.fresh_until))
        return Attempt(
            now,
            batch.webhook_id,
            1,
            outcome.status,
            outcome.error,
            outcome.duration,
            outcome.response,
            outcome.delivered,
        )

    return runtime.user_context.as_task(send)
