"""The filters and the endpoints' names that several of the console's lists share."""

from collections.abc import Collection, Mapping
from typing import Any

from wtforms import SelectField, StringField

from ...base.text import printable
from ..portal import forms
from .visit import StaffVisitor


def search_box(label: str, placeholder: str) -> Any:
    return StringField(label, render_kw={"placeholder": placeholder, "type": "search"})


def select(label: str, choices: Mapping[str, str]) -> Any:
    return SelectField(label, choices=forms.select_choices(choices), default=next(iter(choices)))


def endpoint_links(visitor: StaffVisitor, app_ids: Collection[str]) -> dict[str, dict[str, Any]]:
    """Return, by app id, the context with which `_endpoint.html` shows an endpoint's name and link.

    The name is the endpoint's description, its host or its app id. It is never the full URL, which
    may hold a credential.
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
