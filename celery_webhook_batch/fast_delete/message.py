"""Parses a message in the Redis broker as a Celery task."""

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

#: The end of the JSON body of a task that has no chain, chord, callback or errback.
_NO_CANVAS = b'{"callbacks": null, "errbacks": null, "chain": null, "chord": null}]'


class QueuedTask:
    """A Celery task message in the broker, either in a queue or fetched by a worker.

    The body is decoded on demand, and only if Celery's `accept_content` allows its serializer.
    Otherwise, reading `args` or `kwargs` raises `FastDeleteError`.
    """

    id: str
    #: The task's name. It is `None` only for a message in Celery's old protocol 1, which has the
    #: name in its body, when `accept_content` forbids decoding that body.
    name: str | None
    queue: str
    #: The message's bytes, as the broker holds them.
    raw: bytes

    def __init__(self, raw: bytes, queue: str, accept: Container[str]) -> None:
        """Parse a message's bytes. Raises `ValueError` if they are not a Celery task."""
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
        """Return the task's (id, name). The name is `None` if it is in an undecodable body."""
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
        """Return the task's headers: `retries`, `parent_id`, `group`, custom ones and so on."""
        return dict(self._headers if self._is_protocol_2 or self.name is None else self._body)

    @property
    def canvas(self) -> dict[str, Any]:
        """Return the work that follows this task: its `chain`, `chord` and `callbacks`."""
        return dict(self._body_part(2, None) or {})

    @property
    def is_plainly_alone(self) -> bool:
        """Return whether the task certainly has no chain, chord or callback.

        For speed, this reads only the last bytes of the message's body, where Celery puts those
        fields. `False` may therefore also mean that the check could not tell.
        """
        message = self._message
        if not (self._is_protocol_2 and message.get("content-type") == "application/json"):
            return False
        with suppress(ValueError, TypeError):
            return base64.b64decode(message["body"][-96:]).endswith(_NO_CANVAS)
        return False

    def header(self, name: str) -> Any:
        """Return the value of one of the task's headers, or `None` if it is missing."""
        return self._headers.get(name) if self._is_protocol_2 else self.options.get(name)

    @property
    def shadow(self) -> str | None:
        """Return the name that logs show in place of `name`, or `None` if the sender gave none."""
        shadow = self._headers.get("shadow")
        return shadow if isinstance(shadow, str) else None

    @property
    def reply_to(self) -> str | None:
        return self._properties.get("reply_to") or None

    @property
    def delivery_tag(self) -> str:
        """Return kombu's id of the message, under which Redis keeps it while a worker holds it."""
        return str(self._properties.get("delivery_tag"))

    @property
    def priority(self) -> object:
        return self._properties.get("priority")

    def rerouted_to(self, queue: str) -> bytes:
        """Return the message's bytes with its routing changed to `queue`.

        A moved task then stays in its new queue when it is retried, or when a worker puts it back.
        """
        route = {**self._properties.get("delivery_info", {}), "exchange": "", "routing_key": queue}
        properties = {**self._properties, "delivery_info": route}
        return json.dumps({**self._message, "properties": properties}).encode()

    @property
    def args(self) -> tuple[Any, ...]:
        return tuple(self._body_part(0, "args") or ())

    @property
    def kwargs(self) -> dict[str, Any]:
        return dict(self._body_part(1, "kwargs") or {})

    @property
    def eta(self) -> datetime | None:
        eta: datetime | None = maybe_iso8601(self.options.get("eta"))
        return eta

    def _body_part(self, position: int, key: str | None) -> Any:
        """Return a part of the body: by `position` in Celery's protocol 2, or by `key` in 1.

        With protocol 1 and no `key`, return the whole body.
        """
        if isinstance(self._body, dict):
            return self._body.get(key) if key else self._body
        return self._body[position]

    def __repr__(self) -> str:
        return f"<QueuedTask {self.name!r} id={self.id!r} queue={self.queue!r}>"
