"""The request and response types that pass between a web framework and the handlers.

The adapter for Django, Flask or FastAPI, which is called a mount, builds a `WebRequest` and
converts the `WebResponse`. These classes have no `repr` of their values, which keeps credentials
out of error reports.
"""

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
    """An HTTP request to one of our pages or to the API, in the same form under every framework."""

    method: str
    #: The percent-decoded path, from the root of the site.
    path: str
    #: The variable parts of the path, by name.
    arguments: Mapping[str, str]
    #: The query string, not decoded.
    query: str
    #: A mapping that ignores the case of a header's name.
    headers: Any
    cookies: Mapping[str, str]
    is_secure: bool
    read_form: Callable[[], Iterable[tuple[str, str]]]
    #: Takes a number of bytes and returns the body, which may be cut off after that many. Returns
    #: `None` if the body came in chunks and the server does not pass chunks on.
    read_body: Callable[[int], bytes | None]
    #: Calls one of the application's functions with the framework's own request object.
    call: Callable[[Callable[..., Any]], Any]
    #: Runs an async function that takes no arguments, and returns its result.
    run_async: Callable[[Callable[[], Awaitable[Any]]], Any]
    #: Returns the id of the signed-in user, or `None` if the framework knows of no user.
    user: Callable[[], object] = lambda: None
    #: The language that the framework has chosen for this request, if any.
    language: str | None = None
    zone: tzinfo = timezone.utc

    def call_with_request(self, function: Callable[[Any], Any]) -> Any:
        """Call the application's function with the framework's own request, and return the result.

        The function may be async.
        """

        async def result() -> Any:
            return await returned

        returned = self.call(function)
        return self.run_async(result) if isawaitable(returned) else returned

    def root(self, route: str) -> str:
        """Return the path at which the portal or the API is mounted, with a final slash.

        `route` is the pattern below that path which this request matched, such as
        "endpoints/{app_id}/".
        """
        return quote(self.path.rsplit("/", route.count("/") + 1)[0]) + "/"

    def path_values(self, route: str) -> dict[str, str]:
        """Return the values of the variables in `route`, a pattern such as "endpoints/{app_id}/".

        Variables in the prefix under which the application mounted the routes are left out.
        """
        return {name: self.arguments[name] for name in re.findall(r"{(\w+)}", route)}

    @property
    def length(self) -> int | None:
        """The body's length from `Content-Length`, or `None` if that is missing or invalid."""
        header = self.headers.get("content-length", "")
        return int(header) if re.fullmatch(r"[0-9]{1,18}", header) else None


@dataclass(repr=False)
class WebResponse:
    """An HTTP response, which the framework's adapter converts to its own type."""

    status: int
    body: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    #: The `OutputString` of each cookie is the value of a `Set-Cookie` header.
    cookies: list[Morsel[str]] = field(default_factory=list)


@dataclass(frozen=True, repr=False)
class Project:
    """What the portal, the API and the console need from the application that mounts them.

    The Django and SQLAlchemy integrations each build their own.
    """

    hub: HubContext
    #: The integration's public `TenantWebhooks` class, on which the application sets its limits.
    limits_source: Any
    #: Returns the keys that sign links, cookies and forms, oldest first.
    keys: Callable[[], list[str]]
    #: Renders the named template with a context.
    render: Callable[[str, Mapping[str, Any]], str]
    #: Does the same with the package's own templates, whatever the application has overridden.
    render_original: Callable[[str, Mapping[str, Any]], str]

    def service(self, tenant: Any, *, staff: bool = False) -> TenantWebhooks:
        """Return the `TenantWebhooks` object with which the tenant manages its own webhooks.

        `tenant` may be an `Access`. The object enforces the application's limits, such as the
        maximum number of endpoints.
        """
        service = TenantWebhooks(tenant, staff=staff, hub=self.hub)
        service.most_endpoints = self.limits_source.most_endpoints
        service.limits = self.limits_source.limits
        return service


#: The entry point of the portal or the API. Its second argument is the name of a route.
Serve = Callable[[Project, str, WebRequest], WebResponse]


def read_up_to(read: Callable[[int], bytes], most: int) -> bytes:
    """Read `most` bytes, or up to the end, from a stream whose `read` may return fewer bytes."""
    body = bytearray()
    while len(body) < most and (chunk := read(most - len(body))):
        body += chunk
    return bytes(body)


def is_nobody(tenant: object) -> bool:
    """Return whether the result of `portal_tenant` or `api_tenant` means that nobody is signed in.

    False counts, since such a function may return `user.is_authenticated and user.account_id`.
    """
    return tenant is None or tenant is False or tenant == ""
