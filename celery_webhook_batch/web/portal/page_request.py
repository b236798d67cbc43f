"""`PageRequest`: a request for a page before access is checked, and the ways to answer it."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from ...base.language import current_language, tr
from ...hub.tenants.languages import locale_of
from ...hub.tenants.links import public_root
from ..http_messages import Project, WebRequest, WebResponse
from .cookies import Cookies
from .paths import PATHS

_SECTIONS = ("home", "events", "catalogue", "verifying", "api", "usage", "audit", "leave")
#: The only pages that somebody whose access is limited to some event types may open.
OPEN_TO_LIMITED = ("events", "event", "catalogue", "leave")
_MAX_FORM_BYTES = 2**20


class MultiDict(dict[str, list[str]]):
    """The values of a form or a query, by name, with the interface that WTForms expects."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        for name, value in pairs:
            self.setdefault(name, []).append(value)

    def getlist(self, key: str) -> list[str]:
        return self.get(key, [])

    def last(self, name: str) -> str:
        """Return the last value with this name, or "" if there is none."""
        return self.get(name, [""])[-1]


class PageRequest:
    """A request for a page of the portal, before access is checked, with ways to respond to it.

    The console has a subclass, with its own addresses and layout.
    """

    paths = PATHS

    def __init__(self, project: Project, request: WebRequest, page: str) -> None:
        self.project, self.request, self.hub = project, request, project.hub
        self.settings = project.hub.settings
        self.page, self._mounted_at = page, request.root(self.paths[page])
        self.query = MultiDict(parse_qsl(request.query))
        self.is_post = request.method == "POST"
        #: A short digest of the tenant that this page is for. All tabs of a browser share their
        #: cookies, so only the address can keep a tab with its tenant. Every address carries the
        #: mark.
        self.tenant_mark = self.query.last("account")
        #: Once the visitor is admitted: whether their access is limited to some event types, and
        #: the reason for the tenant's suspension, if any. Error pages follow both too.
        self.is_limited, self.suspension = False, ""

    @cached_property
    def root(self) -> str:
        """The URL path of the portal's home page, as the visitor's browser sees it."""
        return public_root(self._mounted_at, self.settings.portal_url)

    @cached_property
    def cookies(self) -> Cookies:
        return Cookies(self.project, self.request, self.root)

    @cached_property
    def form(self) -> MultiDict:
        if self.is_post and self.request.length is None:
            text = (self._chunked_form or b"").decode(errors="replace")
            return MultiDict(parse_qsl(text, keep_blank_values=True))
        return MultiDict(self.request.read_form() if self.is_post else ())

    @property
    def is_form_too_large(self) -> bool:
        length = self.request.length
        return (len(self._chunked_form or b"") if length is None else length) > _MAX_FORM_BYTES

    @cached_property
    def _chunked_form(self) -> bytes | None:
        """The body of a form that came without `Content-Length`, or `None` if it cannot be read.

        A browser always sends the length, but a proxy may pass the form on in chunks.
        """
        return self.request.read_body(_MAX_FORM_BYTES + 1)

    def url(self, page: str, /, **values: str | None) -> str:
        """Return the URL of a portal page, with a query parameter `account` for the tenant.

        A keyword that names a variable in the page's path, such as `app_id`, fills that variable.
        Any other keyword becomes a query parameter, unless its value is empty.
        """
        path, values = self.paths[page], {"account": self.tenant_mark, **values}
        query = {
            name: value for name, value in values.items() if value and f"{{{name}}}" not in path
        }
        parts = {name: quote(value or "", safe="") for name, value in values.items()}
        return self.root + path.format(**parts) + f"?{urlencode(query)}" * bool(query)

    def redirect(self, url: str) -> WebResponse:
        return WebResponse(303, headers={"Location": url})

    def render(self, template: str, status: int = 200, **context: Any) -> WebResponse:
        urls = {
            name: "" if self.is_limited and name not in OPEN_TO_LIMITED else self.url(name)
            for name in _SECTIONS
        }
        common = {
            "urls": urls
            | {"home": urls["home"] or urls["events"]}
            | {"stylesheet": self.url("stylesheet", account=None)}
            | {"api": urls["api"] if self.settings.api_url else ""},
            "layout": "webhook_batch/portal/base.html",
            "is_limited": self.is_limited,
            "suspension": self.suspension,
            "tenant_mark": self.tenant_mark,
            "language": current_language().tag,
            "direction": locale_of(current_language().tag).text_direction,
            "product_name": self.settings.product_name or "",
        }
        body = self.project.render(f"webhook_batch/portal/{template}.html", common | context)
        return WebResponse(status, body, {"Content-Type": "text/html; charset=utf-8"})

    def error_page(
        self, status: int, title: str, text: str, *, may_go_home: bool = True
    ) -> WebResponse:
        """Return an error page. With `may_go_home`, the page links to the visitor's first page."""
        return self.render("refusal", status, title=title, text=text, may_go_home=may_go_home)

    def refuse_if_malformed(self, methods: Collection[str]) -> WebResponse | None:
        """Return an error page if the method is not among `methods`, or the form is too large."""
        title, method = tr("Nothing was changed"), self.request.method
        if ("GET" if method == "HEAD" else method) not in methods:
            response = self.error_page(405, title, tr("There is no such page."))
            response.headers["Allow"] = ", ".join(methods)
            return response
        if self.is_post and self.is_form_too_large:
            return self.error_page(413, title, tr("That form is too large."))
        return None

    def finish(self, response: WebResponse, frame_ancestors: Collection[str] = ()) -> WebResponse:
        """Add the cookies and the security headers to the response, and return it.

        `frame_ancestors` lists the origins that may show the page in a frame. By default, none may.
        """
        sources = " ".join(frame_ancestors) or "'none'"
        response.headers = {
            "Content-Security-Policy": "default-src 'none'; style-src 'self'; "
            f"img-src 'self' data:; form-action 'self'; frame-ancestors {sources}; base-uri 'none'",
            **({} if frame_ancestors else {"X-Frame-Options": "DENY"}),
            "Referrer-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store, private",
            **response.headers,
        }
        response.cookies += self.cookies.to_set.values()
        return response
