"""Finds tenants by a name as staff type it, and says so if there is no such tenant."""

import difflib
from collections import Counter
from typing import Any

from ...base.text import plural, printable
from ...errors import InvalidEvent
from ...hub.context import HubContext
from ...hub.endpoints.validation import tenant_argument
from ...hub.erasure import tenant_erasure
from ...hub.search.search_terms import LONGEST_QUERY
from ..http_messages import WebResponse
from ..portal import forms, paging
from . import lists
from .visit import StaffVisitor

_MOST_SUGGESTED = 5


def known_tenant(hub: HubContext, typed: str) -> str | None:
    """Return the tenant that the text names, or `None` if nothing is stored under that name.

    Spaces around the text are ignored, unless a tenant's name has them. The case of letters is not
    ignored, since two tenants can differ in nothing else, and the caller may go on to erase one.
    """
    for name in dict.fromkeys([typed, typed.strip()]):
        try:
            tenant = tenant_argument(name)
        except InvalidEvent:
            continue
        if hub.store.has_rows_of(tenant) or tenant_erasure.progress(hub, tenant):
            return tenant
    return None


def named_like(hub: HubContext, typed: str) -> list[str]:
    """Return the tenants whose name contains the text, ignoring case, closest match first."""
    text = printable(typed.strip())[:LONGEST_QUERY]
    names = hub.store.tenants_named_like(text) | {*filter(None, [known_tenant(hub, typed)])}
    return sorted(names, key=lambda name: (bool(text) and len(name), name.casefold(), name))


def similar_to(hub: HubContext, typed: str) -> list[str]:
    """Return a few tenants that somebody who typed an unknown name may have meant."""
    names = named_like(hub, typed) or difflib.get_close_matches(
        typed.strip()[:LONGEST_QUERY], hub.store.tenants_named_like(""), _MOST_SUGGESTED
    )
    return names[:_MOST_SUGGESTED]


def describe_unknown(hub: HubContext, typed: str) -> str:
    """Return the error for a form's field that names no tenant."""
    similar = " or ".join(map(repr, similar_to(hub, typed)))
    return "There is no such tenant." + f" Did you mean {similar}?" * bool(similar)


def set_page_tenant(visitor: StaffVisitor, tenant: str | None) -> None:
    """Have the layout show the tenant's links and suspension, if the page is about a tenant."""
    if tenant and visitor.hub.store.has_rows_of(tenant):
        visitor.page_request.tenant = tenant
        visitor.page_request.suspension = visitor.hub.store.standing(tenant).suspension_reason or ""


def show(visitor: StaffVisitor) -> WebResponse:
    """Show the tenants whose name has the text in the query parameter `q`."""
    typed = visitor.page_request.query.last("q")
    found = named_like(visitor.hub, typed)
    if typed.strip() and not found:
        return show_unknown(visitor, typed, status=200)
    names = found[paging.page_part(visitor)]
    return _render(
        visitor,
        200,
        typed,
        names[: paging.PAGE_SIZE],
        summary=f"{plural(len(found), 'tenant')} with an endpoint or a plan." * (not typed.strip()),
        pages=paging.page_links(visitor, names, {"q": typed}),
    )


def show_unknown(visitor: StaffVisitor, typed: str, status: int = 404) -> WebResponse:
    """Say that there is no such tenant, and list the tenants with a similar name."""
    names = similar_to(visitor.hub, typed) if visitor.may("view_endpoints") else []
    return _render(visitor, status, typed, names, is_unknown=True)


def _render(
    visitor: StaffVisitor, status: int, typed: str, names: list[str], **context: Any
) -> WebResponse:
    store, box = visitor.hub.store, lists.search_box("Search", "A part of the tenant's name")
    form = forms.build_form({"q": box}, None, {"q": typed})
    all_tenants_ids, suspensions = set(store.app_ids("all_tenants")), store.suspensions(names)
    counts = Counter(
        name for key, name in store.tenants_by_app_id().items() if key not in all_tenants_ids
    )
    rows = [
        {
            "name": name,
            "url": visitor.url("home", tenant=name),
            "endpoints": plural(counts[name], "endpoint"),
            "is_suspended": name in suspensions,
        }
        for name in names
    ]
    return visitor.render(
        "console/tenants",
        status,
        action=visitor.url("tenants"),
        fields=[forms.field_context(form["q"])],
        rows=rows,
        **context,
    )
