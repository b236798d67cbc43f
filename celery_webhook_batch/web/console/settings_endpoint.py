"""The console's page for an endpoint that is in the settings, or that a resolver looks up."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ... import operations
from ...base.text import capitalised, format_duration, plural, printable, sentences
from ...errors import WrongState
from ...hub.errors import NotAllowed, NotFound
from ...hub.status import roster
from ...hub.status.health import Health
from ...operations import AppStatus, Change
from ..http_messages import WebResponse
from ..outcomes import describe_test
from ..portal.wording import attempt_row, badge_of
from . import surveys
from .visit import StaffVisitor

_MOST_ATTEMPTS_SHOWN = 20


class _Action(NamedTuple):
    label: str
    is_offered: Callable[[AppStatus], object]
    #: The message afterwards, in which `{events}` stands for the events that were affected.
    done: str = ""


#: The actions, by the name of their function in `operations`.
_ACTIONS = {
    "resume": _Action("Resume", lambda status: status.paused_reason, "The endpoint was resumed."),
    "retry": _Action(
        "Try again now",
        lambda status: status.state == "waiting",
        "The request is tried again now.",
    ),
    "skip": _Action(
        "Skip the stuck request", lambda status: status.attempts, "Set {events} aside."
    ),
    "replay": _Action(
        "Send the events that are set aside",
        lambda status: status.dead_events > status.in_doubt,
        "Queued {events} again.",
    ),
    "pause": _Action("Pause", lambda status: not status.paused_reason, "The endpoint was paused."),
    "ping": _Action("Send a test event", lambda _: True),
}


def show(visitor: StaffVisitor) -> WebResponse:
    """Show the endpoint that the query parameter `app_id` names, or run the posted `action`."""
    page_request, celery_app = visitor.page_request, visitor.hub.runtime.celery_app
    status = operations.status(page_request.query.last("app_id"), app=celery_app)
    if status.tenant is not None:
        return visitor.redirect(visitor.url("endpoint", app_id=status.app_id))
    if page_request.is_post:
        _act(visitor, status.app_id, page_request.form.last("action"))
        return visitor.redirect(visitor.url("settings-endpoint", app_id=status.app_id))
    health = Health(roster.state_of(status), waiting=status.events, set_aside=status.dead_events)
    health = surveys.in_light_of(page_request.verdict, health)
    attempts = operations.log(status.app_id, app=celery_app) if visitor.may("view_requests") else []
    return visitor.render(
        "console/settings_endpoint",
        app_id=printable(status.app_id),
        badge=badge_of(health, is_unmatched=False),
        why=f"{capitalised(status.last_error).rstrip('.')}." if status.last_error else health.why,
        facts=_facts(visitor, status),
        webhook_id=status.webhook_id or "",
        buttons=[
            {"name": name, "label": action.label}
            for name, action in _ACTIONS.items()
            if action.is_offered(status) and visitor.may("change")
        ],
        attempts=[
            attempt_row(visitor, attempt, attempt.time)
            for attempt in attempts[:_MOST_ATTEMPTS_SHOWN]
        ],
        requests_url=visitor.url("requests", app_id=status.app_id),
    )


def _facts(visitor: StaffVisitor, status: AppStatus) -> list[dict[str, Any]]:
    pauses = {"operator": "By staff", "gone": "After HTTP 410", "exhausted": "After its last retry"}
    facts = {
        "Waiting": f"{status.events:,}",
        "Oldest has waited": status.events and format_duration(status.oldest_age or 0),
        "Set aside": f"{status.dead_events:,}",
        "Failing since": status.failing_since and visitor.format_time(status.failing_since),
        "Next attempt": status.next_attempt_at and visitor.format_time(status.next_attempt_at),
        "Paused": pauses.get(status.paused_reason or ""),
    }
    return [{"label": label, "text": text} for label, text in facts.items() if text]


def _act(visitor: StaffVisitor, app_id: str, name: str) -> None:
    if not visitor.may("change"):
        raise NotAllowed("Your access does not allow this.")
    if name not in _ACTIONS:
        raise NotFound("There is no such action.")
    # Only the request that the page showed may be skipped, so that a second click skips no other.
    extra = {"webhook_id": visitor.page_request.form.last("webhook_id")} if name == "skip" else {}
    try:
        result = getattr(operations, name)(app_id, app=visitor.hub.runtime.celery_app, **extra)
    except WrongState as error:
        visitor.flash(str(error), is_problem=True)
        return
    visitor.log_action(f"Ran {name} on the endpoint {app_id!r}.")
    if isinstance(result, Change):
        done = _ACTIONS[name].done.format(events=plural(result.events, "event"))
        if result.deferred:
            done = "An attempt is under way. If it fails, its events are set aside."
        is_held = result.paused and name != "pause"
        visitor.flash(sentences(done, "Nothing is sent until it is resumed." * is_held))
    else:
        text = describe_test(result)
        visitor.flash(text, is_problem=not result.delivered, details=result.response)
