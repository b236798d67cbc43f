"""What surrounds every page: its language, who may see it, its errors and its headers."""

import logging
from collections.abc import Callable
from typing import Literal, NamedTuple

from ...base.concealing import conceals_variables
from ...base.language import speaking, tr
from ...errors import WebhookBatchError
from ...hub.errors import NotFound
from ...hub.tenants import languages
from ...hub.tenants.links import Grant
from ..error_reports import conceal_body
from ..http_messages import Project, WebRequest, WebResponse
from . import access, endpoint_actions, endpoint_pages, event_pages, reference_pages
from .paths import PATHS
from .visit import Screen

logger = logging.getLogger(__name__)

#: A mount passes these on, for each of `PATHS`.
METHODS = ["GET", "HEAD", "POST"]


class _Page(NamedTuple):
    #: It gets a `Screen` if it is for anyone, and otherwise a `Visit`; then its path's values.
    handler: Callable[..., WebResponse]
    audience: Literal["anyone", "readers", "writers"]
    methods: tuple[str, ...] = ("GET",)


_POST, _BOTH = ("POST",), ("GET", "POST")
_PAGES = {
    "home": _Page(endpoint_pages.home, "readers"),
    "enter": _Page(access.enter, "anyone", _BOTH),
    "leave": _Page(access.leave, "readers", _POST),
    "stylesheet": _Page(reference_pages.stylesheet, "anyone"),
    "catalogue": _Page(reference_pages.catalogue, "readers"),
    "verifying": _Page(reference_pages.verifying, "readers"),
    "add": _Page(endpoint_actions.edit, "writers", _BOTH),
    "endpoint": _Page(endpoint_pages.detail, "readers"),
    "edit": _Page(endpoint_actions.edit, "writers", _BOTH),
    "secret": _Page(endpoint_pages.secret, "writers"),
    "test": _Page(endpoint_actions.send_test, "writers", _POST),
    "recover": _Page(endpoint_actions.recover, "writers", _POST),
    "skip": _Page(endpoint_actions.skip, "writers", _POST),
    "delete": _Page(endpoint_actions.delete, "writers", _BOTH),
    "act": _Page(endpoint_actions.act, "writers", _BOTH),
    "events": _Page(event_pages.search, "readers"),
    "event": _Page(event_pages.detail, "readers"),
    "send-again": _Page(event_pages.send_again, "writers", _POST),
    "dismiss": _Page(event_pages.dismiss, "writers", _POST),
}


@conceals_variables
def serve(project: Project, page: str, request: WebRequest) -> WebResponse:
    """`page` is its name in `PATHS`."""
    screen = Screen(project, request, page)
    if screen.is_post:
        conceal_body()
    link = access.link_of(screen, page)
    browsers = languages.accepted(request.headers.get("accept-language", ""))
    wanted = [link and link.language, request.language, *browsers]
    with speaking(languages.choose(screen.settings, wanted)):
        try:
            with project.hub.translating_errors():
                response = _answer(screen, page, link)
        except NotFound as error:
            response = screen.refuse(404, tr("Not found"), str(error))
        except WebhookBatchError as error:
            logger.error("The portal could not serve its page %r: %s", page, error)
            text = tr("There is a problem on our side. Please try again in a while.")
            response = screen.refuse(503, tr("That did not work"), text)
    response.headers = _headers(screen) | response.headers
    response.cookies += screen.cookies.to_set.values()
    return response


def _answer(screen: Screen, name: str, link: Grant | None) -> WebResponse:
    page, request = _PAGES[name], screen.request
    if ("POST" if screen.is_post else "GET") not in page.methods or request.method not in METHODS:
        response = screen.refuse(405, tr("Nothing was changed"), tr("There is no such page."))
        response.headers["Allow"] = ", ".join(page.methods)
        return response
    if screen.is_post and screen.is_form_too_large:
        return screen.refuse(413, tr("Nothing was changed"), tr("That form is too large."))
    if page.audience == "anyone":
        return page.handler(screen)
    if (visit := access.admit(screen, link)) is None:
        return access.no_entry(screen)
    if detour := access.keep_to_tenant(visit, name):
        return detour
    if visit.read_only and page.audience == "writers":
        return screen.refuse(403, tr("Read-only"), tr("Your link does not allow this."))
    if screen.is_post and access.is_forged(screen, visit.account):
        return access.stale_form(screen)
    return page.handler(visit, **request.values_in(PATHS[name]))


def _headers(screen: Screen) -> dict[str, str]:
    ancestors = screen.settings.portal_frame_ancestors
    sources = " ".join(ancestors) or "'none'"
    return {
        "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self' data:; "
        f"form-action 'self'; frame-ancestors {sources}; base-uri 'none'",
        **({} if ancestors else {"X-Frame-Options": "DENY"}),
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store, private",
    }
