"""What surrounds every call: who makes it, whether another site did, and its errors."""

import json
import logging

from ...base.concealing import conceals_variables
from ...errors import WebhookBatchError
from ..exchange import Project, Request, Response, is_nobody
from ..reporting import conceal_body
from . import openapi, poll_call, problems, reading
from .calls import Call
from .problems import Problem
from .table import OPERATIONS

logger = logging.getLogger(__name__)

#: A mount passes these on, for each of `PATHS`.
METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
#: Each has the name of its first operation.
PATHS = {
    next(one.name for one in OPERATIONS if one.path == its.path): its.path for its in OPERATIONS
}
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


@conceals_variables
def serve(project: Project, name: str, request: Request) -> Response:
    """`name` is that of its path in `PATHS`."""
    conceal_body()
    try:
        with project.hub.reaching():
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


def _answer(project: Project, path: str, request: Request) -> Response:
    offered = {one.method: one for one in OPERATIONS if one.path == path}
    allowed = {"Allow": ", ".join(offered)}
    if request.method == "OPTIONS":  # A browser's preflight must succeed, if CORS is set up.
        return Response(204, headers=allowed)
    if not (operation := offered.get("GET" if request.method == "HEAD" else request.method)):
        raise Problem(405, f"This address takes {allowed['Allow']}.", headers=allowed)
    if operation.name == "poll":
        return poll_call.poll(project.hub, request)
    settings = project.hub.settings
    tenant = request.ask(settings.api_tenant) if settings.api_tenant else None
    if is_nobody(tenant):
        raise problems.unauthorized("You are not signed in, or your key is not valid.")
    if operation.handler is None:
        found = openapi.document(settings, settings.api_url or request.root(operation.path))
    else:
        if _may_be_forged(request):
            text = "From a browser, send JSON; and with a cookie, call only from this site."
            raise Problem(403, text)
        read = reading.query_of if operation.method in ("GET", "DELETE") else reading.body_of
        call = Call(project.hub, request, project.service(tenant), read(request, operation.takes))
        found = operation.handler(call, **request.values_in(operation.path))
    if operation.gives is None:
        return Response(operation.status)
    return Response(operation.status, json.dumps(found), {"Content-Type": "application/json"})


def _may_be_forged(request: Request) -> bool:
    """Whether another site can have made a browser send it, with that browser's credentials.

    A form can send neither JSON nor a token. A script can where CORS allows it, often too widely.
    """
    headers = request.headers
    origin, site, has_cookie = (
        headers.get("origin"),
        headers.get("sec-fetch-site"),
        "cookie" in headers,
    )
    has_token = headers.get("authorization", "").lower().startswith(("bearer ", "token "))
    could_be_a_form = request.method == "POST" and not (has_token or reading.is_json(request))
    if could_be_a_form and (has_cookie or origin):
        return True
    if site is None and origin:
        return has_cookie and origin.partition("://")[2].lower() != headers.get("host", "").lower()
    return has_cookie and site == "cross-site"
