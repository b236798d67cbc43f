"""What passes between a mount and the handlers. None of it shows its values in an error report."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timezone, tzinfo
from http.cookies import Morsel
from inspect import isawaitable
from typing import Any
from urllib.parse import quote

from ..hub.context import HubContext
from ..hub.tenants.service import TenantWebhooks


@dataclass(frozen=True, kw_only=True, repr=False)
class WebRequest:
    method: str
    #: From the root of the site, and decoded.
    path: str
    #: The variable parts of the path, by name.
    arguments: Mapping[str, str]
    #: As it came.
    query: str
    #: It ignores the case of a name.
    headers: Any
    cookies: Mapping[str, str]
    is_secure: bool
    read_form: Callable[[], Iterable[tuple[str, str]]]
    #: Returns the body, of which it may leave out what follows so many bytes. Returns `None` if the
    #: body came in chunks, and the server does not pass those on.
    read_body: Callable[[int], bytes | None]
    #: Calls a function of the project's with the framework's own request.
    call: Callable[[Callable[..., Any]], Any]
    #: Runs an async function that takes no arguments, and returns its result.
    run_async: Callable[[Callable[[], Awaitable[Any]]], Any]
    #: The id of whoever is signed in, if the framework knows of that.
    user: Callable[[], object] = lambda: None
    #: The language that the framework has chosen, if it has.
    language: str | None = None
    zone: tzinfo = timezone.utc

    def ask(self, function: Callable[[Any], Any]) -> Any:
        """Call a function of the project's, which may be async, with the framework's request."""

        async def result() -> Any:
            return await found

        found = self.call(function)
        return self.run_async(result) if isawaitable(found) else found

    def root(self, own_path: str) -> str:
        """Return the path of the mount, given that of this route under it."""
        return quote(self.path.rsplit("/", own_path.count("/") + 1)[0]) + "/"

    def values_in(self, own_path: str) -> dict[str, str]:
        """The variable parts of this route's path, without any of the mount's own prefix."""
        return {name: self.arguments[name] for name in re.findall(r"{(\w+)}", own_path)}

    @property
    def length(self) -> int | None:
        """Of its body, if it says so."""
        given = self.headers.get("content-length", "")
        return int(given) if re.fullmatch(r"[0-9]{1,18}", given) else None


@dataclass(repr=False)
class WebResponse:
    status: int
    body: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    #: Each one's `OutputString` is a header `Set-Cookie`.
    cookies: list[Morsel[str]] = field(default_factory=list)


@dataclass(frozen=True, repr=False)
class Project:
    """What depends on the store, and on who renders."""

    hub: HubContext
    #: Its public `TenantWebhooks`, on which a project sets the limits.
    limited_by: Any
    #: As `signing.Keys`.
    keys: Callable[[], list[str]]
    render: Callable[[str, Mapping[str, Any]], str]

    def service(self, tenant: Any) -> TenantWebhooks:
        service = TenantWebhooks(tenant, hub=self.hub)
        service.most_endpoints = self.limited_by.most_endpoints
        service.limits = self.limited_by.limits
        return service


#: What a mount calls, with the name of a route.
Serve = Callable[[Project, str, WebRequest], WebResponse]


def read_up_to(read: Callable[[int], bytes], most: int) -> bytes:
    """Read so many bytes, or to the end, from a stream that may give fewer than it is asked for."""
    body = bytearray()
    while len(body) < most and (chunk := read(most - len(body))):
        body += chunk
    return bytes(body)


def is_nobody(tenant: object) -> bool:
    """For what a project's function returns, as in `user.is_authenticated and user.account_id`."""
    return tenant is None or tenant is False or tenant == ""
