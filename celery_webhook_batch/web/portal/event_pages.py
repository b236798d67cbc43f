"""The portal's pages that search, show, resend and dismiss events."""

from datetime import datetime, time
from typing import Any

from ...base.language import tr
from ...base.published import decode_to_show
from ...base.text import sentences
from ...config import catalogue
from ...delivery.expiry import has_expired
from ...errors import InvalidEvent
from ...hub.endpoints.record import EndpointRecord
from ...hub.errors import LimitReached
from ...hub.records import Count, LoggedEvent, PastAttempt
from ...hub.search import excerpts, search_terms
from ...hub.status.health import Health
from .. import actions
from ..http_messages import WebResponse
from ..outcomes import describe_hold, describe_queued
from . import diagnosis, forms, paging
from .paging import PAGE_SIZE
from .visit import Visit
from .wording import (
    MEANINGS,
    STATES,
    attempt_row,
    event_rows,
    meaning_of,
    names_of,
    pretty,
    shortened,
    what_is_stored,
)

#: The most characters to show of a body that a format rendered.
_MAX_BODY_CHARACTERS = 20_000


def search(visit: Visit) -> WebResponse:
    service, query = visit.service, visit.page_request.query
    names = None if visit.is_limited else names_of(visit, service.endpoints())
    form = forms.search_form(query, names)
    typed = {"endpoint": "", "state": ""}
    typed |= {field.name: query.last(field.name).strip() for field in form}
    events: list[LoggedEvent] = []
    highlight, problem = search_terms.Query(), None
    if is_valid := form.validate():
        filters: dict[str, Any] = {name: text for name, text in typed.items() if text}
        if "text" in filters:
            filters["words"] = filters.pop("text")
        if day := form["since"].data:
            filters["since"] = datetime.combine(day, time(), visit.page_request.request.zone)
        if before := query.last("before"):
            filters["before"] = service.event(before, length=1).event_id
        try:
            highlight = search_terms.words_query(typed["text"])
            events = service.events(
                **filters, limit=PAGE_SIZE + 1, length=excerpts.MAX_CHARACTERS_READ
            )
        except (InvalidEvent, LimitReached) as error:
            is_valid, problem = False, str(error)
    older = events[PAGE_SIZE:] and visit.url(
        "events", **typed, before=events[PAGE_SIZE - 1].event_id
    )
    return visit.render(
        "events",
        section="events",
        fields=[
            forms.field_context(field, problem if field.name == "text" else None) for field in form
        ],
        is_valid=is_valid,
        meaning=tr(MEANINGS.get(typed["state"], "")),
        events=event_rows(visit, events[:PAGE_SIZE], typed["endpoint"] or None, highlight, names),
        hints=[] if events else _hints(visit, typed),
        older=older,
    )


def _hints(visit: Visit, typed: dict[str, str]) -> list[dict[str, str]]:
    """Return the suggestions to show when a search has found no event."""
    hints = []
    if typed["text"]:
        words = tr(
            "Only whole words are found, and all of them must be in the event's type or data. "
            "Try fewer words, a whole number or address, or at least the first ten characters of "
            "the event's id."
        )
        hints.append({"text": words, "url": ""})
    if typed["endpoint"] or typed["state"] or typed["since"]:
        everywhere = tr("Look at all endpoints, states and days.")
        everywhere = tr("Look at all days.") if visit.is_limited else everywhere
        hints.append({"text": everywhere, "url": visit.url("events", text=typed["text"])})
    return [*hints, {"text": what_is_stored(visit), "url": ""}]


def detail(visit: Visit, event_id: str) -> WebResponse:
    """Show an event's page: its JSON, its delivery state at each endpoint, and the attempts.

    A visitor who is limited to some event types sees only the JSON. An attempt's request and
    response can be about other events too.
    """
    event = visit.service.event(event_id)
    return visit.render(
        "event",
        section="events",
        event=event,
        published=tr("Published on {time}", time=visit.format_time(event.created_at)),
        body=pretty(decode_to_show(event.body)),
        **({} if visit.is_limited else _deliveries_context(visit, event)),
    )


def _deliveries_context(visit: Visit, event: LoggedEvent) -> dict[str, Any]:
    """Return the part of an event page's context that concerns endpoints, requests and attempts."""
    store = visit.hub.store
    endpoints = {endpoint.app_id: endpoint for endpoint in visit.recipients()}
    names = names_of(visit, list(endpoints.values()))
    part = paging.page_part(visit)
    attempts = store.past_attempts(search_terms.id_query(event.event_id), endpoints.keys(), part)
    pages = paging.page_links(visit, attempts, {"event_id": event.event_id})
    awaited = [
        endpoints[app_id] for app_id in endpoints if event.deliveries.get(app_id) == "waiting"
    ]
    healths = {
        endpoint.app_id: endpoint_health
        for endpoint, endpoint_health in zip(awaited, visit.assess(awaited), strict=True)
    }
    rendered = store.rendered_starts(event.event_id, _MAX_BODY_CHARACTERS + 1)
    is_expired = has_expired(visit.settings, event.body)
    is_in_plan = catalogue.allows(visit.plan.event_types, event.event_type)
    may_send = is_in_plan and visit.may("resend") and not is_expired
    return {
        "is_expired": is_expired,
        "is_unwanted": all(
            endpoints[app_id].all_tenants for app_id in event.deliveries.keys() & endpoints
        ),
        "deliveries": [
            _delivery_row(
                visit, event, endpoints[app_id], names[app_id], healths.get(app_id), is_expired
            )
            for app_id in event.deliveries
            if app_id in endpoints
        ],
        "other_endpoints": [
            {
                "name": names[app_id],
                "send_url": visit.url("send-again", event_id=event.event_id, app_id=app_id),
            }
            for app_id, endpoint in endpoints.items()
            if app_id not in event.deliveries
            and endpoint.enabled
            and may_send
            and visit.manages(endpoint)
        ],
        "requests": [
            {
                "heading": tr("As it was sent to {endpoint}", endpoint=names[app_id]),
                "body": shortened(text, _MAX_BODY_CHARACTERS),
            }
            for app_id, text in rendered.items()
            if app_id in endpoints
        ],
        "attempts": [
            _attempt_row(visit, attempt, endpoints[attempt.app_id], names[attempt.app_id])
            for attempt in attempts[:PAGE_SIZE]
        ],
        "newer": pages["previous"],
        "older": pages["next"],
    }


def _delivery_row(
    visit: Visit,
    event: LoggedEvent,
    endpoint: EndpointRecord,
    name: str,
    endpoint_health: Health | None,
    is_expired: bool,
) -> dict[str, Any]:
    """Return the template's context for the event's delivery to one endpoint.

    `name` is the endpoint's display name. `endpoint_health` is given if the delivery is waiting.
    `is_expired` says that the time in which the event may be sent has passed.
    """
    state = event.deliveries[endpoint.app_id]
    ids = {"event_id": event.event_id, "app_id": endpoint.app_id}
    may_send = visit.may("resend") and visit.manages(endpoint) and endpoint.enabled
    may_send = may_send and not is_expired and state != "waiting"
    may_dismiss = (
        visit.may("change") and visit.manages(endpoint) and state in ("set_aside", "not_sent")
    )
    url = visit.url("endpoint", app_id=endpoint.app_id)
    if is_expired and state in ("waiting", "set_aside", "dismissed"):
        meaning = ""  # The usual sentences say that the event will be sent, or that it can be.
    elif endpoint_health:
        meaning = diagnosis.why_waiting(visit, event.event_id, endpoint, endpoint_health)
    else:
        meaning = meaning_of(state, endpoint)
    return {
        "name": name,
        "url": url,
        "kind": state,
        "label": tr(STATES[state]),
        "meaning": meaning,
        # Only staff see such an endpoint.
        "note": "This endpoint is ours, for all tenants. The customer does not get this copy."
        * bool(endpoint.all_tenants),
        "stuck_url": endpoint_health and endpoint_health.stuck_webhook_id and f"{url}#refused",
        "send_url": may_send and visit.url("send-again", **ids),
        "dismiss_url": may_dismiss and visit.url("dismiss", **ids),
    }


def _attempt_row(
    visit: Visit, attempt: PastAttempt, endpoint: EndpointRecord, name: str
) -> dict[str, Any]:
    """Return the template's context for one attempt at the endpoint, which is called `name`."""
    if attempt.host and attempt.host != endpoint.host_of_url:
        name = tr("{endpoint} (at that time on {host})", endpoint=name, host=attempt.host)
    row = attempt_row(visit, attempt, attempt.at) | {"name": name, "is_erased": attempt.is_erased}
    if visit.is_staff and visit.may("view_requests"):
        url = visit.url("request", webhook_id=attempt.webhook_id)
        row |= {"webhook_id": attempt.webhook_id, "request_url": url}
    return row | {"duration": ""} if endpoint.polls else row


def send_again(visit: Visit, event_id: str, app_id: str) -> WebResponse:
    def send() -> str:
        is_new = app_id not in visit.service.event(event_id, length=1).deliveries
        visit.service.send_again(event_id, app_id)
        if is_new:
            return describe_queued(visit.service, app_id, Count(1))
        done = sentences(tr("The event will be sent again."), tr(actions.SAME_EVENT_ID))
        if visit.service.endpoint(app_id).polls:
            done = tr("The event can be fetched again. It keeps its id.")
        return sentences(done, describe_hold(visit.service, app_id))

    visit.run_and_flash(send)
    return visit.redirect(visit.url("event", event_id=event_id))


def dismiss(visit: Visit, event_id: str, app_id: str) -> WebResponse:
    def give_up() -> str:
        visit.service.dismiss(event_id, app_id)
        return tr("The event was dismissed.")

    visit.run_and_flash(give_up)
    return visit.redirect(visit.url("event", event_id=event_id))
