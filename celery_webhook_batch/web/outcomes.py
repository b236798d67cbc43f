"""The messages that tell a person what an action did, in the portal, the admin and the commands."""

from typing import Any

from .. import operations
from ..base.language import tr, tr_count
from ..base.text import capitalised, milliseconds, sentences
from ..hub.records import Count
from ..hub.status.health import Health, count_text
from ..hub.tenants.service import TenantWebhooks

Service = TenantWebhooks[Any, Any, Any, Any]


def describe_number(count: Count) -> str:
    """Return a count as text, such as "12", or "at least 10,000" if the count is not exact."""
    return count_text(count if count.is_exact else None, count)


def describe_hold(service: Service, app_id: str) -> str:
    """Return a sentence that says why the endpoint's events cannot be sent yet, or "" if they can.

    Callers append the sentence to messages such as "3 events will be sent."
    """
    state = service.health(app_id).state
    if state == "suspended":
        return tr("Nothing is sent or fetched until the suspension ends.")
    if state == "disabled":
        return tr("Nothing is sent until the endpoint is enabled.")
    if state == "unverified":
        return tr("This endpoint gets no event until its URL is verified.")
    is_held = state in ("paused", "gone")
    return tr("Nothing is sent until the endpoint is resumed.") if is_held else ""


def describe_queued(service: Service, app_id: str, count: Count) -> str:
    """Return the message that `count` events will be sent, with any reason why they must wait."""
    shown = describe_number(count)
    sent = tr_count(
        "{count} event will be sent.",
        "{count} events will be sent, oldest first.",
        count,
        count=shown,
    )
    if service.endpoint(app_id).polls:
        sent = tr_count(
            "{count} event is queued for you to fetch.",
            "{count} events are queued for you to fetch.",
            count,
            count=shown,
        )
    if not (count or count.is_exact):
        sent = tr("The events are being looked for, and any that are found are queued.")
    return sentences(capitalised(sent), describe_hold(service, app_id))


def describe_dismissible(health: Health, *, waiting: bool) -> str:
    """Return the sentences that count the events which `dismiss_all` would give up."""
    return sentences(
        tr("Waiting: {count}.", count=health.waiting_text) * waiting,
        tr("Set aside: {count}.", count=health.set_aside_text),
        tr("Not sent: {count}.", count=health.not_sent_text),
    )


def describe_skip(service: Service, change: operations.Change) -> str:
    """Return the message to show after a user has skipped a request that keeps failing.

    The message says how many events became dead letters. If an attempt is under way, the message
    says that the events will become dead letters if the attempt fails.
    """
    text = tr_count("{count} event was set aside.", "{count} events were set aside.", change.events)
    if change.deferred:
        text = tr("An attempt is under way. If it fails, its events are set aside.")
    return sentences(text, describe_hold(service, change.app_id))


def describe_test(attempt: operations.Attempt) -> str:
    """Return the message that says how the endpoint answered a test event."""
    if attempt.error or attempt.status is None:
        return tr("The test failed: {error}.", error=(attempt.error or "").rstrip("."))
    return tr(
        "The endpoint answered HTTP {status} after {time}.",
        status=attempt.status,
        time=milliseconds(attempt.duration),
    )
