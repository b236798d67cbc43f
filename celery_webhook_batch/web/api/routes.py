"""What surrounds every call: who makes it, whether another site did, and its errors."""

import json
import logging
import re
from dataclasses import replace
from urllib.parse import parse_qsl

from ...base.concealing import conceals_variables
from ...errors import WebhookBatchError
from ..error_reports import conceal_body
from ..http_messages import Project, WebRequest, WebResponse, is_nobody
from . import openapi, poll_call, problems, request_parser
from .calls import Call
from .operation_table import OPERATIONS
from .problems import Problem

logger = logging.getLogger(__name__)

#: A mount passes these on, for each of `PATHS`.
METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
#: Each has the name of its first operation.
PATHS = {
    next(one.name for one in OPERATIONS if one.path == its.path): its.path for its in OPERATIONS
}
#: The name of a mount's route for any other path under it, which that gives as the argument `rest`.
#: The project's own routes come first, even those that it adds later.
OTHER = "other"
#: Only a catch-all route matches one of our paths with this at its end.
NO_SUCH_PATH = "no/such/path"
_KEY_NAME = re.compile("auth|key|secret|token", re.IGNORECASE)
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


@conceals_variables
def serve(project: Project, name: str, request: WebRequest) -> WebResponse:
    """Answer a request. `name` is that of its path in `PATHS`, or `OTHER`."""
    conceal_body()
    request = replace(request, path=request.path.removesuffix("/"))
    if name == OTHER:
        if not (found := find(request.arguments["rest"])):
            return not_found()
        name, request = found[0], replace(request, arguments=found[1])
    try:
        with project.hub.translating_errors():
            response = _answer(project, PATHS[name], request)
    except Problem as problem:
        response = problem.response()
    except WebhookBatchError as error:
        if (known := problems.for_customers(error)) is None:
            logger.error("The API could not serve %r: %s", name, error)
            text = "There is a problem on our side. Please try again in a while."
            known = Problem(503, text, headers={"Retry-After": "30"})
        response = known.response()
    response.headers |= _HEADERS
    return response


def find(rest: str) -> tuple[str, dict[str, str]] | None:
    """Return the name and the values of a path under the mount, which may end with a slash."""
    for name, path in PATHS.items():
        pattern = re.sub(r"\\{(\w+)\\}", r"(?P<\1>[^/]+)", re.escape(path))
        if match := re.fullmatch(f"{pattern}/?", rest):
            return name, match.groupdict()
    return None


def not_found() -> WebResponse:
    text = "There is no such address. openapi.json lists those of this API."
    return Problem(404, text, headers=_HEADERS).response()


def _answer(project: Project, path: str, request: WebRequest) -> WebResponse:
    offered = {one.method: one for one in OPERATIONS if one.path == path}
    allowed = {"Allow": ", ".join(offered)}
    if request.method == "OPTIONS":  # A browser's preflight must succeed, if CORS is set up.
        return WebResponse(204, headers=allowed)
    if not (operation := offered.get("GET" if request.method == "HEAD" else request.method)):
        raise Problem(405, f"This address takes {allowed['Allow']}.", headers=allowed)
    if operation.name == "poll":
        return poll_call.poll(project.hub, request)
    settings = project.hub.settings
    tenant = request.ask(settings.api_tenant) if settings.api_tenant else None
    if is_nobody(tenant):
        raise problems.unauthorized("You are not signed in, or your key is not valid.")
    root = settings.api_url or request.root(path)
    if operation.handler is None:
        found = openapi.document(settings, root)
    else:
        if _may_be_forged(request):
            text = (
                "Another site could have sent this. Send JSON, even if it is only {}; and with a "
                "cookie, call only from this site."
            )
            raise Problem(403, text)
        read = (
            request_parser.query_of
            if operation.method in ("GET", "DELETE")
            else request_parser.body_of
        )
        call = Call(project.hub, request, project.service(tenant), read(request, operation.takes))
        found = operation.handler(call, **request.values_in(operation.path))
    if operation.gives is None:
        return WebResponse(operation.status)
    headers = {"Content-Type": "application/json"}
    if operation.status == 201:  # Power Automate unsubscribes at this address.
        headers["Location"] = f"{root}{path}/{found['id']}"
    return WebResponse(operation.status, json.dumps(found), headers)


def _may_be_forged(request: WebRequest) -> bool:
    """Return whether another site can have made a browser send it, with that browser's credentials.

    A form can send neither JSON nor a token. A script can where CORS allows it, often too widely.
    """
    headers, has_cookie = request.headers, "cookie" in request.headers
    origin, site = headers.get("origin"), headers.get("sec-fetch-site")
    if site:
        is_from_elsewhere = site != "same-origin"
    else:
        own_host = headers.get("host", "").lower()
        is_from_elsewhere = bool(origin) and origin.partition("://")[2].lower() != own_host
    has_token = headers.get("authorization", "").lower().startswith(("bearer ", "token "))
    could_be_a_form = request.method == "POST" and not (
        has_token or request_parser.is_json(request)
    )
    if could_be_a_form and (has_cookie or origin) and (is_from_elsewhere or not _has_key(request)):
        return True
    return has_cookie and is_from_elsewhere and site in (None, "cross-site")


def _has_key(request: WebRequest) -> bool:
    """Return whether it seems to have a credential beside any cookie, such as a load balancer's.

    That alone proves nothing, since a browser or a proxy may have added the credential.
    """
    names = list(request.headers.keys())
    if not request.headers.get("content-type"):  # A form can have any query, and always has a type.
        names += (name for name, _ in parse_qsl(request.query))
    return any(map(_KEY_NAME.search, names))
