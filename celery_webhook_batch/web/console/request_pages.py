"""The console's pages of the history: the requests that were made, for any kind of endpoint."""

from typing import Any

from wtforms import StringField

from ...base.published import decode_to_show
from ...base.text import capitalised, plural, sentences
from ...errors import InvalidEvent, WebhookBatchError
from ...hub.errors import NotFound
from ...hub.history import past_requests
from ...hub.records import ListedRequest, PastAttempt
from ...hub.search import event_search, search_terms
from ...hub.store.sql import ALWAYS
from ..http_messages import WebResponse
from ..portal import forms, paging
from ..portal.wording import attempt_row, pretty
from . import lists, tenant_search
from .visit import StaffVisitor

_RESULTS = {"": "Any", "delivered": "Delivered", "undelivered": "Not delivered"}
_FILTERS = ("q", "tenant", "app_id", "result")


def search(visitor: StaffVisitor) -> WebResponse:
    hub, query = visitor.hub, visitor.page_request.query
    tenant = tenant_search.known_tenant(hub, query.last("tenant"))
    typed = {name: query.last(name).strip() for name in _FILTERS}
    fields = {
        "q": lists.search_box("Search", "An id, a tenant, or words in an event"),
        "tenant": StringField("Tenant", render_kw={"placeholder": "Any"}),
        "app_id": StringField("App id", render_kw={"placeholder": "Any"}),
        "result": lists.select("Result", _RESULTS),
    }
    form, problems, found = forms.build_form(fields, query, {}), {}, list[ListedRequest]()
    if typed["tenant"] and not tenant:
        problems["tenant"] = tenant_search.describe_unknown(hub, typed["tenant"])
    try:
        matches = event_search.request_condition(hub, typed["q"], tenant) if typed["q"] else ALWAYS
    except InvalidEvent as error:
        problems["q"] = str(error)
    if is_valid := form.validate() and not problems:
        delivered = typed["result"] == "delivered" if typed["result"] else None
        app_ids = _chosen_endpoints(visitor, tenant, typed["app_id"])
        found = hub.store.list_requests(matches, paging.page_part(visitor), app_ids, delivered)
    tenant_search.set_page_tenant(visitor, tenant)
    links = lists.endpoint_links(visitor, {request.app_id for request in found})
    typed["tenant"] = tenant or ""
    return visitor.render(
        "console/requests",
        fields=[forms.field_context(field, problems.get(field.name)) for field in form],
        is_valid=is_valid,
        keeps_history=visitor.settings.history,
        rows=[
            _row(visitor, request, links[request.app_id]) for request in found[: paging.PAGE_SIZE]
        ],
        pages=paging.page_links(visitor, found, typed),
        resend_url=visitor.url("resend", **typed),
    )


def _chosen_endpoints(visitor: StaffVisitor, tenant: str | None, app_id: str) -> list[str] | None:
    """Return the app ids of the endpoints that match the page's `tenant` and `app_id` filters.

    Return `None` if neither filter is set.
    """
    if not tenant:
        return [app_id] if app_id else None
    own = [endpoint.app_id for endpoint in visitor.hub.store.endpoints_of(tenant)]
    return [own_id for own_id in own if app_id in ("", own_id)]


def _row(visitor: StaffVisitor, request: ListedRequest, endpoint: dict[str, Any]) -> dict[str, Any]:
    return {
        "id": request.webhook_id,
        "url": visitor.url("request", webhook_id=request.webhook_id),
        "endpoint": endpoint,
        "events": plural(request.event_count, "event"),
        "badge": _badge(request.delivered),
        "result": capitalised(request.last_result),
        "time": visitor.format_time(request.last_attempt_at),
    }


def _badge(is_delivered: bool) -> dict[str, str]:
    kind, label = ("delivered", "Delivered") if is_delivered else ("failing", "Not delivered")
    return {"kind": kind, "label": label}


def detail(visitor: StaffVisitor, webhook_id: str) -> WebResponse:
    """Show a request's page: where it went, its attempts and its body."""
    hub = visitor.hub
    if not (found := hub.store.past_requests([webhook_id] if webhook_id.isprintable() else [])):
        raise NotFound("There is no such request. It may have grown too old to keep.")
    request = found[0].request
    endpoint = lists.endpoint_links(visitor, [request.app_id])[request.app_id]
    tenant_search.set_page_tenant(visitor, endpoint.get("tenant"))
    query = search_terms.Query(webhook_id=request.webhook_id)
    attempts = hub.store.past_attempts(query, None, paging.page_part(visitor))
    body = past_requests.standard_body(hub, request)
    return visitor.render(
        "console/request",
        webhook_id=request.webhook_id,
        endpoint=endpoint,
        badge=_badge(found[0].delivered),
        events=plural(request.event_count, "event"),
        events_url=request.positions
        and visitor.may("view_events")
        and visitor.url("events", q=request.webhook_id),
        is_expired=past_requests.has_expired_event(hub, request.positions),
        resend_url=visitor.url("resend", back="request"),
        attempts=[
            _attempt_row(visitor, attempt, polls=bool(endpoint.get("polls")))
            for attempt in attempts[: paging.PAGE_SIZE]
        ],
        pages=paging.page_links(visitor, attempts, {"webhook_id": request.webhook_id}),
        body=body and pretty(decode_to_show(body)),
        rendered=request.rendered,
    )


def _attempt_row(visitor: StaffVisitor, attempt: PastAttempt, *, polls: bool) -> dict[str, Any]:
    """Return the context for `_attempt.html`.

    For a polling endpoint, the attempt is the customer's acknowledgement, so no host is shown.
    """
    row = attempt_row(visitor, attempt, attempt.at) | {"is_erased": attempt.is_erased}
    if polls:
        return row | {"name": "by the customer's poll", "duration": ""}
    return row | {"name": f"to {attempt.host}" if attempt.host else ""}


def resend(visitor: StaffVisitor) -> WebResponse:
    """Queue the selected webhook requests again, oldest first, and redirect back to the form."""
    hub, query = visitor.hub, visitor.page_request.query
    chosen = list(filter(str.isprintable, visitor.page_request.form.getlist("request")))
    chosen, sent, errors, is_paused = chosen[: paging.PAGE_SIZE], [], [], False
    for past in hub.store.past_requests(chosen):
        try:
            with hub.translating_errors():
                is_paused |= past_requests.resend(hub, past.request.webhook_id).paused
        except WebhookBatchError as error:
            errors.append(str(error))
        else:
            sent.append(past.request.webhook_id)
    done = "No request will be sent again."
    if sent:
        visitor.log_action(f"Sent {plural(len(sent), 'request')} again: {', '.join(sent)}.")
        done = sentences(
            f"{plural(len(sent), 'request')} will be sent again, with the same id and body.",
            "A receiver that remembers a webhook id will drop the repeat.",
            "A paused endpoint gets nothing until it is resumed." * is_paused,
        )
    refused = f"{plural(len(errors), 'request')} could not be queued:" if errors else ""
    visitor.flash(
        sentences(done, refused), is_problem=bool(errors or not sent), details="\n".join(errors)
    )
    if query.last("back") == "request" and chosen:
        return visitor.redirect(visitor.url("request", webhook_id=chosen[0]))
    filters = {name: query.last(name) for name in _FILTERS}
    return visitor.redirect(visitor.url("requests", **filters))
