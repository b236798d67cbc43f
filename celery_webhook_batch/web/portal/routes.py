"""The portal's entry point: routing, the choice of language, access checks, errors and headers.

A mount (the adapter for Django, Flask or FastAPI) registers `PATHS` and calls `serve`.
"""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import Literal, NamedTuple

from ...base.concealing import conceals_variables
from ...base.language import Language, tr, using_language
from ...errors import WebhookBatchError
from ...hub.errors import NotAllowed, NotFound
from ...hub.tenants import languages
from ...hub.tenants.links import Grant
from ..error_reports import conceal_body
from ..http_messages import Project, WebRequest, WebResponse
from . import (
    access,
    api_page,
    audit_page,
    edit_page,
    endpoint_actions,
    endpoint_pages,
    event_pages,
    past_events,
    reference_pages,
    usage_page,
)
from .page_request import OPEN_TO_LIMITED, PageRequest
from .paths import PATHS
from .visit import Visit

logger = logging.getLogger(__name__)

#: The HTTP methods that a mount must pass to `serve`, for each of `PATHS`.
METHODS = ["GET", "HEAD", "POST"]


class _Page(NamedTuple):
    """A page's handler, who may open the page, and the HTTP methods that it accepts."""

    #: Takes a `PageRequest` if the audience is "anyone". Otherwise it takes a `Visit` and the
    #: values of the path's variables.
    handler: Callable[..., WebResponse]
    audience: Literal["anyone", "readers", "writers"]
    methods: tuple[str, ...] = ("GET",)


_POST, _GET_AND_POST = ("POST",), ("GET", "POST")
PAGES = {
    "home": _Page(endpoint_pages.home, "readers"),
    "enter": _Page(access.enter, "anyone", _GET_AND_POST),
    "leave": _Page(access.leave, "readers", _POST),
    "left": _Page(access.left, "anyone"),
    "stylesheet": _Page(reference_pages.stylesheet, "anyone"),
    "catalogue": _Page(reference_pages.catalogue, "readers"),
    "verifying": _Page(reference_pages.verifying, "readers"),
    "api": _Page(api_page.reference, "readers"),
    "openapi": _Page(api_page.download, "readers"),
    "usage": _Page(usage_page.show, "readers"),
    "audit": _Page(audit_page.show, "readers"),
    "add": _Page(edit_page.edit, "writers", _GET_AND_POST),
    "endpoint": _Page(endpoint_pages.detail, "readers"),
    "edit": _Page(edit_page.edit, "writers", _GET_AND_POST),
    "secret": _Page(endpoint_pages.secret, "writers"),
    "test": _Page(endpoint_actions.send_test, "writers", _POST),
    "recover": _Page(past_events.send, "writers", _GET_AND_POST),
    "skip": _Page(endpoint_actions.skip, "writers", _POST),
    "delete": _Page(endpoint_actions.delete, "writers", _GET_AND_POST),
    "act": _Page(endpoint_actions.act, "writers", _GET_AND_POST),
    "events": _Page(event_pages.search, "readers"),
    "event": _Page(event_pages.detail, "readers"),
    "send-again": _Page(event_pages.send_again, "writers", _POST),
    "dismiss": _Page(event_pages.dismiss, "writers", _POST),
}


@conceals_variables
def serve(project: Project, page: str, request: WebRequest) -> WebResponse:
    """Answer a request to the portal. `page` is the page's key in `PATHS`."""
    page_request = PageRequest(project, request, page)
    if page_request.is_post:
        conceal_body()
    link = access.link_of(page_request, page)
    link_language = link.language if link else access.last_link_language(page_request, page)
    with ExitStack() as until_answered:
        until_answered.enter_context(using_language(_language(page_request, link_language)))
        try:
            with project.hub.translating_errors():
                response = _dispatch(page_request, page, link, until_answered)
        except NotFound as error:
            response = page_request.error_page(404, tr("Not found"), str(error))
        except NotAllowed as error:
            response = page_request.error_page(403, tr("No access"), str(error))
        except WebhookBatchError as error:
            logger.error("The portal could not serve its page %r: %s", page, error)
            text = tr("There is a problem on our side. Please try again in a while.")
            response = page_request.error_page(503, tr("That did not work"), text)
    return page_request.finish(response, page_request.settings.portal_frame_ancestors)


def _language(page_request: PageRequest, link_language: str | None) -> Language:
    """Choose the language in which to show a page.

    The first choice is `link_language`, the language that the visitor's portal link names. Next is
    the language that the application has set for the request, and then the browser's languages.
    """
    request = page_request.request
    browser_languages = languages.parse_accept_language(request.headers.get("accept-language", ""))
    preferred = [link_language, request.language, *browser_languages]
    return languages.choose(page_request.settings, preferred)


def _dispatch(
    page_request: PageRequest, name: str, link: Grant | None, until_answered: ExitStack
) -> WebResponse:
    """Check the request's method, size, access and CSRF token, and then run the page's handler.

    A portal link can name a language. The caller has already activated the language of the last
    link that this browser opened, if any. That language must not apply to a visitor who is admitted
    by the application's login, so for them this function activates the application's or the
    browser's.

    That language stays active until the caller closes `until_answered`, so it also applies to any
    error page that the caller renders.
    """
    page, request = PAGES[name], page_request.request
    if refusal := page_request.refuse_if_malformed(page.methods):
        return refusal
    if page.audience == "anyone":
        return page.handler(page_request)
    if (visit := access.admit(page_request, link)) is None:
        if name == "leave":  # The link has ended already, which is what the visitor wants.
            return access.redirect_after_leaving(page_request)
        return access.no_access_page(page_request)
    if not visit.by_link:
        until_answered.enter_context(using_language(_language(page_request, None)))
    if mark_response := access.check_tenant_mark(visit, name):
        return mark_response
    page_request.is_limited = visit.is_limited
    page_request.suspension = visit.standing.suspension_reason or ""
    if visit.is_limited and name == "home":
        return visit.redirect(visit.url("events"))
    if visit.is_limited and name not in OPEN_TO_LIMITED:
        raise NotAllowed(tr("Your access is limited to reading some types of event."))
    if visit.read_only and page.audience == "writers":
        text = (
            tr("Your link does not allow this.")
            if visit.by_link
            else tr("Your access is read-only.")
        )
        return page_request.error_page(403, tr("Read-only"), text)
    if page_request.is_post and access.is_forged(page_request, visit.account):
        return access.stale_form_page(page_request)
    values = request.path_values(PATHS[name])
    if page.audience == "writers" and "app_id" in values:
        _refuse_if_staff_owned(visit, values["app_id"])
    return page.handler(visit, **values)


def _refuse_if_staff_owned(visit: Visit, app_id: str) -> None:
    """Raise `NotAllowed` if only staff may manage the endpoint.

    Checking this early keeps a customer from filling in a form that could not be saved.
    """
    if visit.service.endpoint(app_id).staff_owned:
        raise NotAllowed(tr("Our staff manage this endpoint. Please ask them about it."))
