"""Where an app's events go, and how they are signed."""

import difflib
import logging
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import lru_cache
from typing import Any

from ..errors import ConfigurationError
from . import parsing, secrets
from .urls import Url, parse_url

logger = logging.getLogger(__name__)

Signer = Callable[[str, int, bytes], Mapping[str, str]]

_FRAMING = re.compile(
    r"host|connection|transfer-encoding|upgrade|expect|te|trailer|content-(length|encoding)"
)
_SIGNATURE = ("webhook-id", "webhook-timestamp", "webhook-signature")


@lru_cache(maxsize=1024)
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


def clean_headers(headers: object, reserved: Sequence[str] = _SIGNATURE) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise ValueError("must be a mapping from header name to value")
    clean = {}
    for key, value in headers.items():
        name = key.strip() if isinstance(key, str) else ""
        if not re.fullmatch(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+", name):
            raise ValueError("has a name with a character that HTTP does not allow there")
        if _FRAMING.fullmatch(name.lower()) or name.lower() in reserved:
            raise ValueError(f"cannot set {name}, which the sender writes")
        if not isinstance(value, str | int) or not str(value).strip().isprintable():
            raise ValueError(f"needs one line of text, with no line break, as the value of {name}")
        clean[name] = str(value).strip()
    return clean


def _signer(value: object) -> Signer | str:
    if isinstance(value, str) and value.strip().lower() == "none":
        return "none"
    return parsing.function(value)


@dataclass(frozen=True, repr=False)
class Endpoint:
    """One receiver of webhooks. An override left as `None` follows the setting of its name."""

    url: str
    secret: str | bytes | Sequence[str | bytes | None] | None = None
    _: KW_ONLY
    signer: Signer | str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, hash=False)
    envelope: bool = True
    queue: str | None = None
    max_events: int | None = None
    max_bytes: int | None = None
    timeout: float | None = None
    retry_for: float | None = None
    when_exhausted: str | None = None
    success_statuses: Collection[int] | None = field(default=None, hash=False)
    location: Url = field(init=False, compare=False)
    keys: tuple[bytes, ...] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        clean: dict[str, Any] = {
            "location": parsing.named("url", parse_url, self.url),
            "url": self.url.strip(),
            "headers": parsing.named("headers", clean_headers, self.headers or {}),
            "envelope": parsing.named("envelope", parsing.boolean, self.envelope),
            "keys": (),
        }
        for name, parse in {"signer": _signer, **parsing.OVERRIDES}.items():
            if (value := getattr(self, name)) is not None:
                clean[name] = None if parsing.is_blank(value) else parsing.named(name, parse, value)
        if bool(self.secrets) == (clean.get("signer") is not None):
            raise ConfigurationError(
                'give either a secret or a signer, and not both (signer="none" sends unsigned).'
            )
        if clean.get("signer") is None:
            clean["keys"] = parsing.named("secret", secrets.signing_keys, self.secret)
        if isinstance(self.secret, list):
            clean["secret"] = tuple(self.secret)
        if clean["location"].credentials and "authorization" in map(str.lower, clean["headers"]):
            raise ConfigurationError(
                "give user:password@ in the url or an Authorization header, not both."
            )
        vars(self).update(clean)
        for warning in self.warnings():
            _warn_once(warning)

    @property
    def secrets(self) -> list[str]:
        return secrets.as_list(self.secret)

    def warnings(self) -> list[str]:
        found = secrets.weaknesses(self.secret) if self.keys else ()
        return [f"A secret for {self.location.origin} {weakness}." for weakness in found]

    def __repr__(self) -> str:
        return f"<Endpoint {self.location.origin}/...>"


_FIELDS = [item.name for item in fields(Endpoint) if item.init]


def as_endpoint(value: object) -> Endpoint:
    if isinstance(value, Endpoint):
        return value
    if not isinstance(value, Mapping):
        raise ConfigurationError(
            f'give an Endpoint or a dict with "url" and "secret", not {type(value).__name__}.'
        )
    options = {str(key).strip().lower(): item for key, item in value.items()}
    for key in options.keys() - _FIELDS:
        nearest = difflib.get_close_matches(key, _FIELDS, n=1, cutoff=0)[0]
        shown = repr(key) if re.fullmatch(r"[a-z_ -]{1,20}", key) else "that is not a field's name"
        raise ConfigurationError(f"unknown key {shown}; did you mean {nearest!r}?")
    if "url" not in options:
        raise ConfigurationError("url is missing.")
    return Endpoint(**options)
