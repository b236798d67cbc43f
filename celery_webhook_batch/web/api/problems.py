"""The API's error responses, which are "problem details" as RFC 9457 defines them."""

import json
import math
from collections.abc import Mapping
from http import HTTPStatus

from ...errors import WebhookBatchError, WrongState
from ...hub.errors import InvalidEndpoint, LimitReached, NotAllowed, NotFound
from ..http_messages import WebResponse

MEDIA_TYPE = "application/problem+json"


class Problem(Exception):
    """An error that a handler raises to end the call with an HTTP status and a message.

    `fields` maps the name of each wrong field in the request to its own message.
    """

    def __init__(
        self,
        status: int,
        detail: str,
        fields: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.status, self.detail = status, detail
        self.fields, self.headers = fields or {}, headers or {}

    def response(self) -> WebResponse:
        body = {"type": "about:blank", "title": HTTPStatus(self.status).phrase}
        errors = [{"field": name, "detail": text} for name, text in self.fields.items() if name]
        rest = {"status": self.status, "detail": self.detail, "errors": errors}
        return WebResponse(
            self.status, json.dumps(body | rest), {"Content-Type": MEDIA_TYPE, **self.headers}
        )


def invalid(fields: Mapping[str, str]) -> Problem:
    """Return the 422 problem for wrong values, given a message for each field."""
    return Problem(422, " ".join(dict.fromkeys(fields.values())), fields)


def unauthorized(detail: str, challenge: str = "Bearer") -> Problem:
    return Problem(401, detail, headers={"WWW-Authenticate": challenge})


def for_customers(error: WebhookBatchError) -> Problem | None:
    """Return the problem to show a customer for an error, or `None` if the error is internal.

    An internal error is a fault on the sender's side, and customers must not see its message.
    """
    if isinstance(error, NotFound):
        return Problem(404, str(error))
    if isinstance(error, NotAllowed):
        return Problem(403, str(error))
    if isinstance(error, WrongState):
        return Problem(409, str(error))
    if isinstance(error, InvalidEndpoint):
        return invalid(error.problems)
    if isinstance(error, LimitReached):
        if error.retry_after is None:
            # Waiting would not help, and clients repeat a 429 by themselves.
            return Problem(409, str(error))
        return Problem(429, str(error), headers={"Retry-After": str(math.ceil(error.retry_after))})
    return None
