"""Errors, as RFC 9457 has them."""

import json
import math
from collections.abc import Mapping
from http import HTTPStatus

from ...errors import WebhookBatchError, WrongState
from ...hub.errors import InvalidEndpoint, LimitReached, NotFound
from ..http_messages import WebResponse

MEDIA_TYPE = "application/problem+json"


class Problem(Exception):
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
    return Problem(422, " ".join(dict.fromkeys(fields.values())), fields)


def unauthorized(detail: str) -> Problem:
    return Problem(401, detail, headers={"WWW-Authenticate": "Bearer"})


def for_customers(error: WebhookBatchError) -> Problem | None:
    """`None` if the fault is ours, and its message is not for them."""
    if isinstance(error, NotFound):
        return Problem(404, str(error))
    if isinstance(error, WrongState):
        return Problem(409, str(error))
    if isinstance(error, InvalidEndpoint):
        return invalid(error.problems)
    if isinstance(error, LimitReached):
        if error.retry_after is None:  # Clients repeat a 429 by themselves, which would not help.
            return Problem(409, str(error))
        return Problem(429, str(error), headers={"Retry-After": str(math.ceil(error.retry_after))})
    return None
