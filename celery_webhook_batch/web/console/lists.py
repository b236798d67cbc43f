"""The filters, the paging and the endpoints' names that several of the console's lists share."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from wtforms import SelectField, StringField

from ...base.text import printable
from ...config import parsing
from ..portal import forms
from .visit import StaffVisitor

PAGE_SIZE = 50


def search_box(label: str, placeholder: str) -> Any:
    return StringField(label, render_kw={"placeholder": placeholder, "type": "search"})


def select(label: str, choices: Mapping[str, str]) -> Any:
    return SelectField(label, choices=forms.select_choices(choices), default=next(iter(choices)))


def page_part(visitor: StaffVisitor) -> slice:
    """Return the rows that the query parameter `page` asks for, with one more to look ahead."""
    start = 0
    with suppress(ValueError):
        start = (parsing.whole(1, 10**6)(visitor.page_request.query.last("page")) - 1) * PAGE_SIZE
    return slice(start, start + PAGE_SIZE + 1)


def page_links(
    visitor: StaffVisitor, found: Collection[object], filters: Mapping[str, str | None]
) -> dict[str, str]:
    """Return the context for `_pages.html`, given the rows that `page_part` has selected."""
    page, number = visitor.page_request.page, page_part(visitor).start // PAGE_SIZE + 1
    return {
        "previous": visitor.url(page, **filters, page=str(number - 1)) if number > 1 else "",
        "next": visitor.url(page, **filters, page=str(number + 1)) * (len(found) > PAGE_SIZE),
    }


def endpoint_links(visitor: StaffVisitor, app_ids: Collection[str]) -> dict[str, dict[str, Any]]:
    """Return the context for `_endpoint.html`, which names an endpoint, by app id.

    A name holds no credential: it is the endpoint's description, its host or its app id.
    """
    may_open = visitor.may("view_endpoints")
    links: dict[str, dict[str, Any]] = {
        app_id: {
            "name": printable(app_id),
            "url": may_open and visitor.url("settings-endpoint", app_id=app_id),
        }
        for app_id in app_ids
    }
    for endpoint in visitor.hub.store.endpoints(list(filter(str.isprintable, app_ids))):
        tenant = endpoint.tenant_of_events
        links[endpoint.app_id] = {
            "name": endpoint.description or endpoint.host_of_url or "Polling endpoint",
            "url": may_open and visitor.url("endpoint", app_id=endpoint.app_id),
            "tenant": tenant,
            "tenant_url": may_open and tenant and visitor.url("home", tenant=tenant),
            "is_for_all": bool(endpoint.all_tenants),
            "polls": endpoint.polls,
        }
    return links
