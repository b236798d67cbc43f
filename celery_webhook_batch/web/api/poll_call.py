"""The call with which an endpoint that polls fetches its events."""

import json

from ...hub.context import HubContext
from ...hub.events import cursors, polling
from ..http_messages import WebRequest, WebResponse
from . import request_parser, schemas
from .problems import invalid, unauthorized


def poll(hub: HubContext, request: WebRequest) -> WebResponse:
    scheme, _, token = request.headers.get("authorization", "").strip().partition(" ")
    endpoint = polling.endpoint_with(hub, token.strip()) if scheme.lower() == "bearer" else None
    if endpoint is None:
        raise unauthorized("Give the secret of an endpoint that polls, as a bearer token.")
    values = request_parser.body_of(request, schemas.POLL)
    try:
        acknowledged = cursors.rows_in(endpoint.app_id, values["ack"]) if values.get("ack") else []
    except ValueError as error:
        raise invalid({"ack": f"ack {error}."}) from None
    events, cursor, has_more = polling.poll(hub, endpoint, acknowledged, values.get("limit"))
    # Joined as text, so that each event has exactly the bytes that a request would carry.
    rest = json.dumps({"cursor": cursor, "has_more": has_more})
    body = f'{{"events": [{",".join(events)}], {rest[1:]}'
    return WebResponse(200, body, {"Content-Type": "application/json"})
