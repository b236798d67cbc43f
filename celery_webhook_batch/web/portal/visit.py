"""The objects that a page's handler gets: `PageRequest` for anyone, and `Visit` for a tenant."""

import json
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from babel.dates import format_datetime

from ...base.language import current_language
from ...errors import WrongState
from ...hub.errors import InvalidEndpoint, LimitReached
from ...hub.records import digest
from ...hub.tenants import audit
from ...hub.tenants.access import Access
from ...hub.tenants.languages import locale_of
from ...hub.tenants.links import public_root
from ...hub.tenants.records import Plan, Standing
from ..http_messages import Project, WebRequest, WebResponse
from .cookies import Cookies
from .paths import PATHS

_SECTIONS = ("home", "events", "catalogue", "verifying", "api", "usage", "audit", "leave")
#: The only pages that somebody whose access is limited to some event types may open.
OPEN_TO_LIMITED = ("events", "event", "catalogue", "leave")
_MAX_FORM_BYTES = 2**20
#: The limit for a note's text and for its details, in bytes of JSON, so that the note fits in a
#: cookie.
_LONGEST_NOTE_PART = 1000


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
    """A request for a page of the portal, before access is checked, with ways to respond to it."""

    def __init__(self, project: Project, request: WebRequest, page: str) -> None:
        self.project, self.request, self.hub = project, request, project.hub
        self.settings = project.hub.settings
        self.root = public_root(request.root(PATHS[page]), self.settings.portal_url)
        self.cookies = Cookies(project, request, self.root)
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
        path, values = PATHS[page], {"account": self.tenant_mark, **values}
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


class Visit:
    """A request by someone who has been admitted to one tenant's pages."""

    def __init__(
        self, page_request: PageRequest, access: Access, person: str, *, by_link: bool
    ) -> None:
        self.page_request, self.hub, self.settings = (
            page_request,
            page_request.hub,
            page_request.settings,
        )
        self.url, self.redirect = page_request.url, page_request.redirect
        self.read_only, self.by_link = access.read_only, by_link
        #: Whether the visitor may only read the events of some types.
        self.is_limited = access.event_types is not None
        # An actor that a middleware has named says more than the user's primary key.
        user = page_request.request.user() if audit.current_actor() is audit.APPLICATION else None
        actor = access.actor or (None if user is None else f"user {user}")
        self.service = page_request.project.service(
            Access(access.tenant, actor, access.read_only, access.event_types)
        )
        details = [json.dumps([access.actor, access.event_types])]
        #: A digest of the tenant, the person and the rights. CSRF tokens and notes are valid only
        #: for this account. With no actor and no event types, it is the same as in version 0.3.0.
        self.account = digest(
            access.tenant,
            person,
            str(access.read_only),
            *(details if access.actor or self.is_limited else ()),
        )

    @cached_property
    def standing(self) -> Standing:
        """The limits that apply to the tenant, and its suspension.

        These are read with the tenant's full access, because even a limited visitor's pages say
        that nothing is sent, and for how long events are kept.
        """
        return self.page_request.project.service(self.service.tenant).standing()

    @property
    def plan(self) -> Plan:
        return self.standing.plan

    @property
    def is_suspended(self) -> bool:
        return self.standing.suspended_at is not None

    def public_keys(self) -> dict[str, str]:
        """Return the public key of each endpoint that has one, by app id.

        A read-only access gets endpoints without the private key, from which the public key is
        computed. The public key is no secret, so it is read with the tenant's full access.
        """
        endpoints = self.page_request.project.service(self.service.tenant).endpoints()
        return {endpoint.app_id: key for endpoint in endpoints if (key := endpoint.public_key)}

    def render(self, template: str, status: int = 200, **context: Any) -> WebResponse:
        cookies = self.page_request.cookies
        note = cookies.take_note(self.account)
        token = cookies.form_token(self.account)
        return self.page_request.render(
            template, status, visit=self, note=note, form_token=token, **context
        )

    def flash(
        self, text: str, *, is_problem: bool = False, details: str = "", place: str = "top"
    ) -> None:
        """Leave a message for the next page to show, after a redirect.

        Reloading that page then repeats no action. `place` names the part of the page that shows
        the message.
        """
        text, details = _fit_to_cookie(text), _fit_to_cookie(details)
        note = {"text": text, "details": details, "is_problem": is_problem, "place": place}
        self.page_request.cookies.leave_note(self.account, note)

    def run_and_flash(self, act: Callable[[], str]) -> None:
        """Run an action, and have the next page show the message it returns, or why it failed."""
        try:
            self.flash(act())
        except (WrongState, LimitReached, InvalidEndpoint) as error:
            self.flash(str(error), is_problem=True)

    def local_time(self, moment: datetime) -> datetime:
        """Return the moment in the visitor's time zone."""
        return moment.astimezone(self.page_request.request.zone)

    def format_time(self, moment: datetime) -> str:
        """Return the moment as text, in the visitor's language and time zone."""
        local, locale = self.local_time(moment), locale_of(current_language().tag)
        return f"{format_datetime(local.replace(tzinfo=None), locale=locale)} {local.tzname()}"


def _fit_to_cookie(text: str) -> str:
    """Truncate the text so that it fits in the cookie that carries a flash message."""
    text = text[:_LONGEST_NOTE_PART]
    while len(json.dumps(text, ensure_ascii=False).encode()) > _LONGEST_NOTE_PART:
        text = text[: len(text) * 9 // 10]
    return text
