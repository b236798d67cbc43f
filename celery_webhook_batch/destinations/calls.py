"""The data classes that a `Destination` and `http/aws_sender.py` pass to each other."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from html import unescape
from typing import Any, NamedTuple


class Message(NamedTuple):
    """An event in the form that a destination receives."""

    #: The event's JSON, after the endpoint's format has rendered it.
    body: bytes
    #: The event's JSON before that.
    original: bytes
    #: Equal for the messages that must stay in order: a digest of the ordering key, or the app id.
    group: str
    #: The same at every retry, and new if somebody sends the event again.
    unique_id: str


class Parcel(NamedTuple):
    """The events of one batch, which a destination sends in one call."""

    webhook_id: str
    #: When the batch was built, in milliseconds since the epoch.
    time_ms: int
    messages: Sequence[Message]


class Call(NamedTuple):
    """A request to a service, before it is signed."""

    #: The permission that the call needs, such as "sqs:SendMessage".
    action: str
    headers: Mapping[str, str]
    body: bytes
    method: str = "POST"
    #: Percent-encoded, and relative to the destination's `url`.
    path: str = ""
    #: A header in which the service is told which account must own the resource.
    owner_header: str | None = None


class Answer(NamedTuple):
    """A service's HTTP response."""

    status: int
    #: By lower-case name.
    headers: Mapping[str, str]
    body: bytes

    @property
    def json(self) -> dict[str, Any]:
        """The body's JSON object, or `{}` if it has none."""
        with suppress(ValueError, TypeError, RecursionError):
            return dict(json.loads(self.body))
        return {}

    def element(self, name: str) -> str:
        """Return the text of the body's first XML element with this name, or ""."""
        found = re.search(f"<{name}>([^<]*)</{name}>", self.body.decode(errors="replace"))
        return unescape(found[1]).strip() if found else ""

    @property
    def error(self) -> "ServiceError":
        """The error in the body of a refusal, which is JSON or XML."""
        fields = self.json
        code = str(fields.get("__type", "")).rpartition("#")[2] or self.element("Code")
        message = fields.get("message") or fields.get("Message") or self.element("Message")
        return ServiceError(code, str(message))


class ServiceError(NamedTuple):
    """A service's reason for refusing a call, or one entry of a call."""

    code: str
    message: str = ""


class Unsendable(Exception):
    """The service would refuse these events, so no call is made. The message says why."""

    def __init__(self, reason: str, *, is_too_large: bool = False) -> None:
        super().__init__(reason)
        self.is_too_large = is_too_large


def json_call(action: str, version: str, target: str, fields: Mapping[str, Any]) -> Call:
    """Return a call in AWS's JSON protocol. `target` is like "AWSEvents.PutEvents"."""
    headers = {"Content-Type": f"application/x-amz-json-{version}", "X-Amz-Target": target}
    body = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
    return Call(action, headers, body.encode())


def objects_in(value: object) -> list[dict[str, Any]]:
    """Return the objects in what should be a JSON list of objects."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
