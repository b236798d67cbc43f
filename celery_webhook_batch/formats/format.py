"""What a format is, and what its functions are given."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from inspect import iscoroutinefunction
from typing import Any, NamedTuple

from ..errors import ConfigurationError

#: The name of our own body and signature.
STANDARD = "standard"

_METHODS = ("POST", "PUT", "PATCH")


@dataclass(frozen=True)
class Recipient:
    """As much of an endpoint as a format may want, be it stored or in the settings."""

    app_id: str
    url: str = field(repr=False)
    metadata: Mapping[str, Any] = field(repr=False)
    #: These are `None` and empty for an endpoint in the settings.
    tenant: str | None = None
    description: str = ""


@dataclass(frozen=True)
class RequestToSign:
    webhook_id: str
    #: Of this attempt, in seconds since the epoch.
    timestamp: int
    body: bytes = field(repr=False)
    #: As they were given, newest first.
    secrets: Sequence[Any] = field(repr=False)
    endpoint: Recipient
    #: `None` for a batch, and for an event that has no such key.
    event_id: Any = None
    event_type: Any = None


class ServiceRules(NamedTuple):
    """Where the service behind a built-in format departs from the usual rules of HTTP webhooks."""

    #: The path and query to use in place of the URL's own.
    target: str | None = None
    user_agent: str | None = None
    gone_statuses: tuple[int, ...] = (410,)
    #: In seconds: the unit of a 429's `Retry-After`.
    retry_after_unit: float = 1


@dataclass(frozen=True)
class Format:
    """Decides an endpoint's body, signature, method and media type."""

    #: Takes an event and a `Recipient`, and returns a JSON value. Without it the body is ours.
    render: Callable[[Any, Recipient], Any] | None = field(default=None, repr=False)
    #: Returns headers. Without it, requests are signed as Standard Webhooks describes.
    sign: Callable[[RequestToSign], Mapping[str, str]] | None = field(default=None, repr=False)
    #: Whether a request may hold several events, as a JSON list of what `render` returns.
    batch: bool = False
    method: str = "POST"
    content_type: str = "application/json"
    #: Customers can choose the formats that have one.
    label: str | None = None
    _: KW_ONLY
    #: In place of `content_type`, for a batch.
    batch_content_type: str | None = None
    #: The most requests a second that its receivers take, or 0.
    rate_limit: float = 0

    def __post_init__(self) -> None:
        for name in ("render", "sign"):
            function = getattr(self, name)
            if not (function is None or callable(function)) or iscoroutinefunction(function):
                raise ConfigurationError(f"A Format's {name} must be an ordinary function.")
        vars(self)["method"] = str(self.method).strip().upper()
        if self.method not in _METHODS:
            raise ConfigurationError(f"A Format's method must be one of {', '.join(_METHODS)}.")
        for media_type in (self.content_type, self.batch_content_type or "a/b"):
            if not re.fullmatch(r" *[\w.+-]+/[ -~]+", str(media_type), re.ASCII):
                raise ConfigurationError(
                    'A Format\'s content_type must be a media type such as "application/json".'
                )

    def media_type(self, *, is_batch: bool) -> str:
        return ((is_batch and self.batch_content_type) or self.content_type).strip()
