"""The `Format` class, and the arguments that its `render` and `sign` functions receive."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from inspect import iscoroutinefunction
from typing import Any, NamedTuple

from ..errors import ConfigurationError

#: The name of the default format: this package's own body, with a Standard Webhooks signature.
STANDARD = "standard"

_METHODS = ("POST", "PUT", "PATCH")


@dataclass(frozen=True)
class Recipient:
    """The endpoint that a request is for, as a format's `render` and `sign` functions see it."""

    app_id: str
    url: str = field(repr=False)
    metadata: Mapping[str, Any] = field(repr=False)
    #: An endpoint that is defined in the settings has no tenant and no description.
    tenant: str | None = None
    description: str = ""


@dataclass(frozen=True)
class RequestToSign:
    """The argument of a format's `sign` function: one attempt's body, secrets and metadata."""

    webhook_id: str
    #: The time of this attempt, in seconds since the epoch.
    timestamp: int
    body: bytes = field(repr=False)
    #: The endpoint's signing secrets, exactly as they were configured, newest first.
    secrets: Sequence[Any] = field(repr=False)
    endpoint: Recipient
    #: The event's `id` and `type`. Each is `None` for a batch, or if the event lacks that key.
    event_id: Any = None
    event_type: Any = None


class ServiceRules(NamedTuple):
    """The ways in which a service such as Discord departs from the usual rules for webhooks."""

    #: The path and query to use in place of the URL's own.
    target: str | None = None
    user_agent: str | None = None
    gone_statuses: tuple[int, ...] = (410,)
    #: How many seconds one unit of a 429 response's `Retry-After` header stands for.
    retry_after_unit: float = 1


@dataclass(frozen=True)
class Format:
    """Decides the body, signature, HTTP method and media type of an endpoint's requests.

    Name a format in the `webhook_batch_formats` setting to let endpoints use it. An invalid
    function, method or media type raises `ConfigurationError`.
    """

    #: Takes an event and a `Recipient`, and returns the body as a JSON value. If `None`, the
    #: standard body is sent.
    render: Callable[[Any, Recipient], Any] | None = field(default=None, repr=False)
    #: Takes a `RequestToSign`, and returns the headers to add. If `None`, requests are signed as
    #: Standard Webhooks describes.
    sign: Callable[[RequestToSign], Mapping[str, str]] | None = field(default=None, repr=False)
    #: Whether a request may hold several events, as a JSON list of what `render` returns.
    batch: bool = False
    method: str = "POST"
    content_type: str = "application/json"
    #: The name that customers see. They can choose a format that has a label, or the default.
    label: str | None = None
    _: KW_ONLY
    #: The media type of a batch, if it differs from `content_type`.
    batch_content_type: str | None = None
    #: The most requests per second to each endpoint that uses this format, or 0 for no limit.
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
