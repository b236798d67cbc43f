"""The console's entry point: routing, access checks, errors and headers.

A mount (the adapter for Django, Flask or FastAPI) registers `PATHS` and calls `serve`.
"""

import logging
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ...base.concealing import conceals_variables
from ...base.language import using_language
from ...errors import InvalidEvent, UnknownApp, WebhookBatchError
from ...hub.context import HubContext
from ...hub.errors import NotAllowed, NotFound
from ...hub.search.search_terms import EventSearch, id_query
from ...hub.tenants import audit
from ..error_reports import conceal_body
from ..http_messages import Project, WebRequest, WebResponse
from ..portal import access as portal_access
from ..portal import routes as portal_routes
from ..portal.reference_pages import css_response
from ..portal.visit import Right
from . import (
    erasure_pages,
    event_list,
    overview,
    plan_page,
    request_pages,
    settings_endpoint,
    tenant_search,
)
from .access import Admit, Member, admit_by_setting
from .page_request import ConsoleRequest
from .paths import OF_A_TENANT, PATHS
from .visit import StaffVisit, StaffVisitor
from .wording import FOR_STAFF

logger = logging.getLogger(__name__)


class _Page(NamedTuple):
    """A page's handler, the rights that it needs, and the HTTP methods that it accepts."""

    #: Takes a `StaffVisit` if the page is about one tenant, or else a `StaffVisitor`, and then the
    #: values of the path's variables.
    handler: Callable[..., WebResponse]
    rights: tuple[Right, ...]
    methods: tuple[str, ...] = ("GET",)


def _from_portal(names: str, *rights: Right) -> dict[str, _Page]:
    pages = {name: portal_routes.PAGES[name] for name in names.split()}
    return {name: _Page(page.handler, rights, page.methods) for name, page in pages.items()}


_POST, _GET_AND_POST = ("POST",), ("GET", "POST")
PAGES = {
    "overview": _Page(overview.show, ("view_endpoints",)),
    "tenants": _Page(tenant_search.show, ("view_endpoints",)),
    "settings-endpoint": _Page(settings_endpoint.show, ("view_endpoints",), _GET_AND_POST),
    "events": _Page(event_list.show, ("view_events",)),
    "requests": _Page(request_pages.search, ("view_requests",)),
    "request": _Page(request_pages.detail, ("view_requests",)),
    "resend": _Page(request_pages.resend, ("view_requests", "resend"), _POST),
    "erase": _Page(erasure_pages.erase_events, ("erase_events",), _GET_AND_POST),
    "erase-text": _Page(erasure_pages.erase_text, ("erase_text",), _GET_AND_POST),
    "erase-tenant": _Page(erasure_pages.erase_tenant, ("erase_tenant",), _GET_AND_POST),
    "plan": _Page(plan_page.show, ("view_endpoints",), _GET_AND_POST),
    "suspension": _Page(plan_page.change_suspension, ("change",), _POST),
    **_from_portal("home endpoint usage audit catalogue verifying", "view_endpoints"),
    **_from_portal("edit secret test recover skip act", "change"),
    **_from_portal("add", "add"),
    **_from_portal("delete", "delete"),
    **_from_portal("event", "view_events"),
    **_from_portal("send-again", "view_events", "resend"),
    **_from_portal("dismiss", "view_events", "change"),
}
#: A page that needs one of these rights writes through `TenantWebhooks`.
_WRITING_RIGHTS = {"add", "delete", "resend"}


@conceals_variables
def serve(
    project: Project, page: str, request: WebRequest, admit: Admit = admit_by_setting
) -> WebResponse:
    """Answer a request to the console. `page` is the page's key in `PATHS`."""
    page_request = ConsoleRequest(project, request, page)
    if page_request.is_post:
        conceal_body()
    with using_language(FOR_STAFF):
        try:
            with project.hub.translating_errors():
                response = _dispatch(page_request, admit)
        except (NotFound, UnknownApp) as error:
            response = page_request.error_page(404, "Not found", str(error))
        except NotAllowed as error:
            response = page_request.error_page(403, "No access", str(error))
        except InvalidEvent as error:
            response = _failure_page(page_request, 400, error)
        except WebhookBatchError as error:
            response = _failure_page(page_request, 503, error)
    return page_request.finish(response)


def _failure_page(page_request: ConsoleRequest, status: int, error: Exception) -> WebResponse:
    """Return an error page. The error's text is shown only to staff who have been admitted."""
    if status >= 500 or not page_request.member:
        logger.error("The console could not serve its page %r: %s", page_request.page, error)
    text = str(error) if page_request.member else "The server's log has the cause."
    return page_request.error_page(status, "That did not work", text)


def _dispatch(page_request: ConsoleRequest, admit: Admit) -> WebResponse:
    """Check the request's method, size, rights and CSRF token, and then run the page's handler."""
    if page_request.page == "stylesheet":
        return page_request.refuse_if_malformed(["GET"]) or _stylesheet(page_request.project)
    page = PAGES[page_request.page]
    if refusal := page_request.refuse_if_malformed(page.methods):
        return refusal
    if not ((member := admit(page_request)) and member.rights):
        raise NotAllowed("These pages are for staff. Sign in with an account that may use them.")
    page_request.member, visitor = member, StaffVisitor(page_request, member)
    if not all(map(visitor.may, page.rights)):
        if page_request.page == "overview" and (first_url := page_request.first_url()):
            return page_request.redirect(first_url)
        raise NotAllowed("Your access does not allow this.")
    if page_request.is_post and portal_access.is_forged(page_request, visitor.account):
        return portal_access.stale_form_page(page_request)
    values = page_request.request.path_values(PATHS[page_request.page])
    # The actor is named here and not in the visit's `Access`, so that customers read only "staff".
    with audit.acting_as_staff(member.actor):
        if page_request.page in OF_A_TENANT:
            typed = page_request.query.last("tenant")
            if not (tenant := tenant_search.known_tenant(page_request.hub, typed)):
                return tenant_search.show_unknown(visitor, typed)
        elif not (tenant := _tenant_in_path(page_request.hub, values)):
            return page.handler(visitor, **values)
        return page.handler(_visit(page_request, member, tenant, page), **values)


def _tenant_in_path(hub: HubContext, values: Mapping[str, str]) -> str | None:
    """Return the tenant of the event or the endpoint that a path names, if it names either."""
    if "event_id" in values:
        query = id_query(values["event_id"])
        for event in hub.store.find_events(EventSearch([query]), 1, 1) if query.event_id else ():
            return event.tenant
        raise NotFound("There is no such event. It may have been erased, or grown too old to keep.")
    if (app_id := values.get("app_id")) is not None:
        for endpoint in hub.store.summaries([app_id] if app_id.isprintable() else []).values():
            return str(endpoint.tenant)
        raise NotFound("There is no such endpoint.")
    return None


def _visit(page_request: ConsoleRequest, member: Member, tenant: str, page: _Page) -> StaffVisit:
    """Return the `StaffVisit` for a page about the tenant.

    If the member may not make changes, the visit is read-only and cannot see endpoints'
    credentials.
    """
    may_write = "change" in member.rights or _WRITING_RIGHTS.intersection(page.rights)
    visit = StaffVisit(page_request, member, tenant, read_only=not may_write)
    tenant_search.set_page_tenant(visit, tenant)
    return visit


def _stylesheet(project: Project) -> WebResponse:
    names = ("webhook_batch/portal/portal.css", "webhook_batch/console/console.css")
    return css_response("\n".join(project.render_original(name, {}) for name in names))
