"""The API's handler with which a polling endpoint fetches its events."""

import json

from ...hub.context import HubContext
from ...hub.events import cursors, polling
from ..http_messages import WebRequest, WebResponse
from . import request_parser, schemas
from .problems import invalid, unauthorized


def poll(hub: HubContext, request: WebRequest) -> WebResponse:
    """Respond to a polling endpoint with its oldest waiting events and a cursor for them.

    The client sends that cursor as `ack` in its next request, which acknowledges those events
    before more are read. The client's bearer token is the endpoint's secret, which also identifies
    the endpoint.
    """
    scheme, _, token = request.headers.get("authorization", "").strip().partition(" ")
    endpoint = polling.endpoint_with(hub, token.strip()) if scheme.lower() == "bearer" else None
    if endpoint is None:
        raise unauthorized("Give the secret of an endpoint that polls, as a bearer token.")
    values = request_parser.parse_body(request, schemas.POLL)
    try:
        acknowledged = cursors.decode(endpoint.app_id, values["ack"]) if values.get("ack") else []
    except ValueError as error:
        raise invalid({"ack": f"ack {error}."}) from None
    events, cursor, has_more = polling.poll(hub, endpoint, acknowledged, values.get("limit"))
    # Joined as text, so that each event has exactly the bytes that a request would carry.
    rest = json.dumps({"cursor": cursor, "has_more": has_more})
    body = f'{{"events": [{",".join(events)}], {rest[1:]}'
    return WebResponse(200, body, {"Content-Type": "application/json"})
