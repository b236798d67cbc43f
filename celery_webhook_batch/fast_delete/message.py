"""Reads a stored message as a task."""

import base64
import json
from collections.abc import Container
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any

from celery.utils.time import maybe_iso8601
from kombu import compression, serialization
from kombu.exceptions import ContentDisallowed
from kombu.utils import json as kombu_json

from ..errors import FastDeleteError

#: How Celery ends the body of a task that is in no canvas.
_NO_CANVAS = b'{"callbacks": null, "errbacks": null, "chain": null, "chord": null}]'


class QueuedTask:
    """A task message. Its body is decoded on demand, and only if `accept_content` allows it."""

    id: str
    #: `None` only for a protocol 1 message whose body may not be decoded.
    name: str | None
    queue: str
    #: The message's bytes, as the broker holds them.
    raw: bytes

    def __init__(self, raw: bytes, queue: str, accept: Container[str]) -> None:
        """Raises `ValueError` if `raw` is not a Celery task."""
        self.raw, self.queue, self._accept = raw, queue, accept
        try:
            self._message = json.loads(raw)
            self._properties = self._message["properties"]
            self._headers = self._message.get("headers") or {}
            self._is_protocol_2 = "task" in self._headers
            task_id, self.name = self._identify()
            if (
                task_id is None
                or "body" not in self._message
                or not isinstance(self.name, str | None)
            ):
                raise ValueError
            # An id given as a UUID is stored in kombu's own notation.
            is_typed = isinstance(task_id, dict)
            self.id = str(kombu_json.loads(json.dumps(task_id)) if is_typed else task_id)
        except (LookupError, TypeError, AttributeError, RecursionError, FastDeleteError):
            raise ValueError("not a Celery task") from None

    def _identify(self) -> tuple[object, str | None]:
        if self._is_protocol_2:
            return self._headers["id"], self._headers["task"]
        try:
            return self._body["id"], self._body["task"]
        except FastDeleteError as error:
            if not isinstance(error.__cause__, ContentDisallowed):
                raise
            return self._properties["correlation_id"], None

    @cached_property
    def _body(self) -> Any:
        message = self._message
        try:
            body = message["body"]
            if self._properties.get("body_encoding") == "base64":
                body = base64.b64decode(body)
            if method := self._headers.get("compression"):
                body = compression.decompress(body, method)
            kind, encoding = message["content-type"], message.get("content-encoding")
            return serialization.loads(body, kind, encoding, accept=self._accept)
        except Exception as error:
            raise FastDeleteError(
                f"Cannot decode the body of a message in queue {self.queue!r}: {error}. "
                "Its serializer must be installed here, and listed in accept_content."
            ) from error

    @property
    def options(self) -> dict[str, Any]:
        """Celery's headers: `retries`, `parent_id`, `group` and the like, and custom ones."""
        return dict(self._headers if self._is_protocol_2 or self.name is None else self._body)

    @property
    def canvas(self) -> dict[str, Any]:
        """What follows this task: `chain`, `chord` and `callbacks`."""
        return dict(self._part(2, None) or {})

    @property
    def is_plainly_alone(self) -> bool:
        """True if nothing follows it, as far as that shows without decoding its arguments."""
        message = self._message
        if not (self._is_protocol_2 and message.get("content-type") == "application/json"):
            return False
        with suppress(ValueError, TypeError):
            return base64.b64decode(message["body"][-96:]).endswith(_NO_CANVAS)
        return False

    def header(self, name: str) -> Any:
        return self._headers.get(name) if self._is_protocol_2 else self.options.get(name)

    @property
    def shadow(self) -> str | None:
        """The name that logs and monitors show in place of `name`, if its sender gave one."""
        shadow = self._headers.get("shadow")
        return shadow if isinstance(shadow, str) else None

    @property
    def reply_to(self) -> str | None:
        return self._properties.get("reply_to") or None

    @property
    def delivery_tag(self) -> str:
        """Names the message while a worker holds it."""
        return str(self._properties.get("delivery_tag"))

    @property
    def priority(self) -> object:
        return self._properties.get("priority")

    def rerouted_to(self, queue: str) -> bytes:
        """So that a retry, or a worker that puts it back, keeps it in that queue."""
        route = {**self._properties.get("delivery_info", {}), "exchange": "", "routing_key": queue}
        properties = {**self._properties, "delivery_info": route}
        return json.dumps({**self._message, "properties": properties}).encode()

    @property
    def args(self) -> tuple[Any, ...]:
        return tuple(self._part(0, "args") or ())

    @property
    def kwargs(self) -> dict[str, Any]:
        return dict(self._part(1, "kwargs") or {})

    @property
    def eta(self) -> datetime | None:
        eta: datetime | None = maybe_iso8601(self.options.get("eta"))
        return eta

    def _part(self, position: int, key: str | None) -> Any:
        if isinstance(self._body, dict):
            return self._body.get(key) if key else self._body
        return self._body[position]

    def __repr__(self) -> str:
        return f"<QueuedTask {self.name!r} id={self.id!r} queue={self.queue!r}>"
