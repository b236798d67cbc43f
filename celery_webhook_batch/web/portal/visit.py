"""What a page's handler works with: the request, its addresses, and the ways to answer."""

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
from ...hub.tenants.languages import locale_of
from ...hub.tenants.links import public_root
from ..http_messages import Project, WebRequest, WebResponse
from .cookies import Cookies
from .paths import PATHS

_SECTIONS = ("home", "events", "catalogue", "verifying", "leave")
_LARGEST_FORM = 2**20
#: In bytes of JSON, so that a note fits its cookie.
_LONGEST_NOTE_PART = 1000


class Values(dict[str, list[str]]):
    """Of a form or a query, as WTForms takes them."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        for name, value in pairs:
            self.setdefault(name, []).append(value)

    def getlist(self, key: str) -> list[str]:
        return self.get(key, [])

    def one(self, name: str) -> str:
        return self.get(name, [""])[-1]


class Screen:
    """One request, by anyone."""

    def __init__(self, project: Project, request: WebRequest, page: str) -> None:
        self.project, self.request, self.hub = project, request, project.hub
        self.settings = project.hub.settings
        self.root = public_root(request.root(PATHS[page]), self.settings.portal_url)
        self.cookies = Cookies(project, request, self.root)
        self.query = Values(parse_qsl(request.query))
        self.is_post = request.method == "POST"
        #: Stands for the tenant that this page is for. All tabs of a browser share their cookies,
        #: so only the addresses can keep a tab with its tenant, and each of them carries this.
        self.tenant_mark = self.query.one("account")

    @cached_property
    def form(self) -> Values:
        if self.is_post and self.request.length is None:
            text = (self._chunked_form or b"").decode(errors="replace")
            return Values(parse_qsl(text, keep_blank_values=True))
        return Values(self.request.read_form() if self.is_post else ())

    @property
    def is_form_too_large(self) -> bool:
        length = self.request.length
        return (len(self._chunked_form or b"") if length is None else length) > _LARGEST_FORM

    @cached_property
    def _chunked_form(self) -> bytes | None:
        """A browser says how long a form is, but a proxy may pass it on in chunks."""
        return self.request.read_body(_LARGEST_FORM + 1)

    def url(self, page: str, /, **values: str | None) -> str:
        """The values that its path does not take are its query."""
        path, values = PATHS[page], {"account": self.tenant_mark, **values}
        query = {name: one for name, one in values.items() if one and f"{{{name}}}" not in path}
        parts = {name: quote(one or "", safe="") for name, one in values.items()}
        return self.root + path.format(**parts) + f"?{urlencode(query)}" * bool(query)

    def redirect(self, url: str) -> WebResponse:
        return WebResponse(303, headers={"Location": url})

    def render(self, template: str, status: int = 200, **context: Any) -> WebResponse:
        common = {
            "urls": {name: self.url(name) for name in _SECTIONS}
            | {"stylesheet": self.url("stylesheet", account=None)},
            "tenant_mark": self.tenant_mark,
            "language": current_language().tag,
            "direction": locale_of(current_language().tag).text_direction,
            "product_name": self.settings.product_name or "",
        }
        body = self.project.render(f"webhook_batch/portal/{template}.html", common | context)
        return WebResponse(status, body, {"Content-Type": "text/html; charset=utf-8"})

    def refuse(
        self, status: int, title: str, text: str, *, may_go_home: bool = True
    ) -> WebResponse:
        return self.render("refusal", status, title=title, text=text, may_go_home=may_go_home)


class Visit:
    """One request by someone who may see a tenant's pages."""

    def __init__(
        self, screen: Screen, tenant: str, person: str, *, read_only: bool, by_link: bool
    ) -> None:
        self.screen, self.hub, self.settings = screen, screen.hub, screen.settings
        self.url, self.redirect = screen.url, screen.redirect
        self.read_only, self.by_link = read_only, by_link
        self.service = screen.project.service(tenant)
        #: What its forms and its notes are good for.
        self.account = digest(tenant, person, str(read_only))

    def render(self, template: str, status: int = 200, **context: Any) -> WebResponse:
        cookies = self.screen.cookies
        note = cookies.take_note(self.account)
        token = cookies.form_token(self.account)
        return self.screen.render(
            template, status, visit=self, note=note, form_token=token, **context
        )

    def tell(
        self, text: str, *, is_problem: bool = False, details: str = "", place: str = "top"
    ) -> None:
        """On the next page, so that reloading that does nothing again."""
        text, details = _shortened(text), _shortened(details)
        note = {"text": text, "details": details, "is_problem": is_problem, "place": place}
        self.screen.cookies.leave_note(self.account, note)

    def attempt(self, act: Callable[[], str]) -> None:
        """Tell what an action returns, or why it could not be done."""
        try:
            self.tell(act())
        except (WrongState, LimitReached, InvalidEndpoint) as error:
            self.tell(str(error), is_problem=True)

    def local(self, moment: datetime) -> datetime:
        return moment.astimezone(self.screen.request.zone)

    def time(self, moment: datetime) -> str:
        local, locale = self.local(moment), locale_of(current_language().tag)
        return f"{format_datetime(local.replace(tzinfo=None), locale=locale)} {local.tzname()}"


def _shortened(text: str) -> str:
    text = text[:_LONGEST_NOTE_PART]
    while len(json.dumps(text, ensure_ascii=False).encode()) > _LONGEST_NOTE_PART:
        text = text[: len(text) * 9 // 10]
    return text
