"""The API's entry point: routing, authentication, the check for forged requests, and errors.

A mount (the adapter for Django, Flask or FastAPI) registers `PATHS` and calls `serve`.
"""

import json
import logging
import re
from dataclasses import replace
from urllib.parse import parse_qsl, quote

from ...base.concealing import conceals_variables
from ...errors import WebhookBatchError
from ...hub.tenants.scope import require_access
from ..error_reports import conceal_body
from ..http_messages import Project, WebRequest, WebResponse, is_nobody
from . import authentication, openapi, poll_call, problems, request_parser
from .calls import ApiCall
from .index import index
from .operation_table import OPERATIONS
from .problems import Problem

logger = logging.getLogger(__name__)

#: The HTTP methods that a mount must pass to `serve`, for each of `PATHS`.
METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
#: Each path of the API, keyed by the name of the first operation at that path.
PATHS = {
    next(first.name for first in OPERATIONS if first.path == operation.path): operation.path
    for operation in OPERATIONS
}
#: The name of the route for any other path under the API. The mount passes that path as the
#: argument `rest`. The application's own routes come first, even if they are added later.
OTHER = "other"
#: A suffix with which a mount detects the application's catch-all route: no other route matches an
#: API path that has this appended.
NO_SUCH_PATH = "no/such/path"
_KEY_NAME = re.compile("auth|key|secret|token", re.IGNORECASE)
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


@conceals_variables
def serve(project: Project, name: str, request: WebRequest) -> WebResponse:
    """Answer a request to the API. `name` is the route's key in `PATHS`, or `OTHER`."""
    conceal_body()
    request = replace(request, path=request.path.removesuffix("/"))
    if name == OTHER:
        if not request.arguments["rest"]:
            return _serve_index(project, request)
        if not (route := find(request.arguments["rest"])):
            return not_found()
        name, request = route[0], replace(request, arguments=route[1])
    try:
        with project.hub.translating_errors():
            response = _dispatch(project, PATHS[name], request)
    except Problem as problem:
        response = problem.response()
    except WebhookBatchError as error:
        if (customer_problem := problems.for_customers(error)) is None:
            logger.error("The API could not serve %r: %s", name, error)
            text = "There is a problem on our side. Please try again in a while."
            customer_problem = Problem(503, text, headers={"Retry-After": "30"})
        response = customer_problem.response()
    response.headers |= _HEADERS
    return response


def _serve_index(project: Project, request: WebRequest) -> WebResponse:
    """Answer a request for the API's root URL. `request.path` must have no trailing slash.

    The root URL is deliberately left out of `PATHS`. If the application has its own route at that
    URL, the application's route therefore gets the request.
    """
    if request.method in ("GET", "HEAD"):
        settings = project.hub.settings
        response = index(settings, settings.api_url or f"{quote(request.path)}/")
    elif request.method == "OPTIONS":
        response = WebResponse(204, headers={"Allow": "GET"})
    else:
        response = Problem(405, "This address takes GET.", headers={"Allow": "GET"}).response()
    response.headers |= _HEADERS
    return response


def find(rest: str) -> tuple[str, dict[str, str]] | None:
    """Match a path below the API's prefix, with or without a final slash, against `PATHS`.

    Return the route's name and the values of its variables, or `None` if no route matches.
    """
    for name, path in PATHS.items():
        pattern = re.sub(r"\\{(\w+)\\}", r"(?P<\1>[^/]+)", re.escape(path))
        if match := re.fullmatch(f"{pattern}/?", rest):
            return name, match.groupdict()
    return None


def not_found() -> WebResponse:
    text = "There is no such address. openapi.json lists this API's addresses."
    return Problem(404, text, headers=_HEADERS).response()


def _dispatch(project: Project, path: str, request: WebRequest) -> WebResponse:
    """Authenticate the caller and run the operation for this path and method, or raise an error."""
    offered = {operation.method: operation for operation in OPERATIONS if operation.path == path}
    allowed = {"Allow": ", ".join(offered)}
    if request.method == "OPTIONS":  # A browser's preflight must succeed, if CORS is set up.
        return WebResponse(204, headers=allowed)
    if not (operation := offered.get("GET" if request.method == "HEAD" else request.method)):
        raise Problem(405, f"This address takes {allowed['Allow']}.", headers=allowed)
    if operation.name == "poll":
        return poll_call.poll(project.hub, request)
    settings = project.hub.settings
    if not settings.api_tenant:
        logger.warning("The API refuses every call but a poll: set webhook_batch_api_tenant.")
    tenant = request.call_with_request(settings.api_tenant) if settings.api_tenant else None
    if is_nobody(tenant):
        text = "You are not signed in, or your key is not valid."
        raise problems.unauthorized(text, authentication.challenge(settings))
    service = project.service(tenant)
    # The service checks the access too, but some handlers read the store, and a repeat of an
    # idempotency key is answered without the service.
    require_access(service.access, operation.open_to)
    root = settings.api_url or request.root(path)
    if operation.handler is None:
        result = openapi.document(settings, root, service.access.event_types)
    else:
        if _may_be_forged(request):
            text = (
                "Another site could have forged this request. Send a JSON body, even if it is only "
                "{}. If you authenticate with a cookie, call only from this site."
            )
            raise Problem(403, text)
        parse = (
            request_parser.parse_query
            if operation.method in ("GET", "DELETE")
            else request_parser.parse_body
        )
        call = ApiCall(project.hub, request, service, parse(request, operation.request_schema))
        result = operation.handler(call, **request.path_values(operation.path))
    if operation.response_schema is None:
        return WebResponse(operation.status)
    headers = {"Content-Type": "application/json"}
    if operation.status == 201:  # Power Automate unsubscribes at this address.
        headers["Location"] = f"{root}{path}/{result['id']}"
    return WebResponse(operation.status, json.dumps(result), headers)


def _may_be_forged(request: WebRequest) -> bool:
    """Return whether another site could have made a browser send the request (CSRF).

    Two kinds of request are suspect. The first is a browser's POST with neither JSON nor an
    `Authorization` token, since an HTML form could have sent it. The second is any cross-site
    request with a cookie, since a script could have sent it if CORS is set up too widely.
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
    """Return whether the request has a header or a query parameter that is named like an API key.

    The CSRF check uses this as a hint. A request with a key is probably not authenticated by its
    cookie, which may be a load balancer's. The key is no proof against forgery, since a browser or
    a proxy may have added it.
    """
    names = list(request.headers.keys())
    if not request.headers.get("content-type"):
        # A forged form can have any query, but a form always has a content type.
        names += (name for name, _ in parse_qsl(request.query))
    return any(map(_KEY_NAME.search, names))
