"""The console's search of the published events, across tenants."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, time
from typing import Any

from wtforms import DateField, StringField
from wtforms.validators import Optional

from ...base.language import tr
from ...errors import InvalidEvent
from ...hub.records import LoggedEvent
from ...hub.search import event_search, excerpts, search_terms
from ...hub.search.search_terms import EventSearch, Query
from ..http_messages import WebResponse
from ..portal import forms, paging
from ..portal.wording import MEANINGS, STATES, event_rows
from . import lists, tenant_search
from .visit import StaffVisitor

_MOST_TENANTS_NAMED = 5


class EventFilters:
    """The event filters in a page's query string.

    Both the list of events and the page that erases all matching events use this class. If a filter
    is not valid, `search` is `None`, and `fields` has the error.
    """

    def __init__(self, visitor: StaffVisitor) -> None:
        hub, query = visitor.hub, visitor.page_request.query
        self.typed = {
            name: query.last(name).strip() for name in ("q", "endpoint", "state", "since")
        }
        self.tenant = tenant_search.known_tenant(hub, query.last("tenant"))
        self.typed["tenant"] = self.tenant or query.last("tenant").strip()
        self.highlight, problems = Query(), {}
        form = forms.build_form(self._fields(visitor), query, {})
        if self.typed["tenant"] and not self.tenant:
            problems["tenant"] = tenant_search.describe_unknown(hub, self.typed["tenant"])
        try:
            self.highlight = search_terms.words_query(self.typed["q"])
        except InvalidEvent as error:
            problems["q"] = str(error)
        self.search: EventSearch | None = None
        if form.validate() and not problems:
            day, zone = form["since"].data, visitor.page_request.request.zone
            filters = self.typed | {
                "words": self.typed["q"],
                "since": day and datetime.combine(day, time(), zone),
                "before": query.last("before"),
            }
            given = {name: value for name, value in filters.items() if value}
            # Unless an endpoint is chosen, a state is the customer's, and not that of our own copy.
            sees_all = "endpoint" in given or "state" not in given
            self.search = event_search.parse_search(hub, given, sees_all=sees_all)
        self.fields = [forms.field_context(field, problems.get(field.name)) for field in form]

    def _fields(self, visitor: StaffVisitor) -> dict[str, Any]:
        """Return the fields of the filter form.

        The form has a field for the endpoint only if a tenant or an endpoint is already chosen.
        """
        store = visitor.hub.store
        app_ids = [e.app_id for e in store.endpoints_of(self.tenant)] if self.tenant else []
        app_ids += filter(None, [self.typed["endpoint"]])
        links = lists.endpoint_links(visitor, app_ids)
        names = {app_id: f"{link['name']} ({app_id[:11]})" for app_id, link in links.items()}
        return {
            "q": lists.search_box("Search", "An id, a tenant, or words in the event"),
            "tenant": StringField("Tenant", render_kw={"placeholder": "Any"}),
            **({"endpoint": lists.select("Endpoint", {"": "Any", **names})} if names else {}),
            "state": lists.select("State", {"": "Any", **STATES}),
            "since": DateField("Since", [Optional(), forms.refuse_far_years]),
        }


def show(visitor: StaffVisitor) -> WebResponse:
    """Show a page of events, starting below the event in the query parameter `before`, if any."""
    hub, filters = visitor.hub, EventFilters(visitor)
    typed, events = filters.typed, list[LoggedEvent]()
    if filters.search:
        search = _with_tenant_of_endpoint(visitor, filters.search)
        tenant_search.set_page_tenant(visitor, search.tenant)
        events = hub.store.find_events(search, paging.PAGE_SIZE + 1, excerpts.MAX_CHARACTERS_READ)
    may_be_a_tenant = filters.search and typed["q"] and not (typed["tenant"] or typed["endpoint"])
    tenants = tenant_search.named_like(hub, typed["q"]) if may_be_a_tenant else []
    tenant_urls = {
        name: visitor.url("events", **typed | {"q": "", "tenant": name})
        for name in tenants[:_MOST_TENANTS_NAMED]
    }
    if not events and typed["q"] in tenant_urls:
        return visitor.redirect(tenant_urls[typed["q"]])
    shown = events[: paging.PAGE_SIZE]
    return visitor.render(
        "console/events",
        fields=filters.fields,
        is_valid=bool(filters.search),
        has_words=bool(typed["q"]),
        meaning=tr(MEANINGS.get(typed["state"], "")),
        tenants=[{"name": name, "url": url} for name, url in tenant_urls.items()],
        events=rows_of(visitor, shown, typed["endpoint"] or None, filters.highlight),
        older=events[len(shown) :] and visitor.url("events", **typed, before=shown[-1].event_id),
        erase_selected_url=visitor.url("erase", **typed),
        erase_all_url=any(typed.values()) and visitor.url("erase", **typed, all="1"),
    )


def _with_tenant_of_endpoint(visitor: StaffVisitor, search: EventSearch) -> EventSearch:
    """If the search names an endpoint but no tenant, limit it to that endpoint's tenant.

    No limit is added for an endpoint that receives the events of all tenants.
    """
    if search.app_id and not search.tenant:
        for endpoint in visitor.hub.store.summaries([search.app_id]).values():
            return search._replace(tenant=endpoint.tenant_of_events)
    return search


def rows_of(
    visitor: StaffVisitor, events: Sequence[LoggedEvent], app_id: str | None, highlight: Query
) -> list[dict[str, Any]]:
    """Return the context for `_events.html`. With `app_id`, only that endpoint's state is shown.

    Some endpoints receive the events of all tenants. Deliveries to them are shown in a separate
    badge, because they say nothing about whether the customer got the event.
    """
    all_tenants_ids = set() if app_id else set(visitor.hub.store.app_ids("all_tenants"))
    rows = []
    for event in events:
        to_customer = dict(event.deliveries)
        copied_to = all_tenants_ids & event.deliveries.keys()
        states_of_copies = {STATES[to_customer.pop(endpoint_id)] for endpoint_id in copied_to}
        [row] = event_rows(visitor, [replace(event, deliveries=to_customer)], app_id, highlight)
        row["our_copies"] = ", ".join(sorted(states_of_copies)).lower()
        row |= {"tenant": event.tenant, "tenant_url": visitor.url("events", tenant=event.tenant)}
        rows.append(row)
    return rows
