"""Where an app's events go, and how they are signed."""

import difflib
import inspect
import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from ..base.concealing import conceals_variables
from ..errors import ConfigurationError
from . import certificates, credentials, parsing, secrets
from .settings import PARSERS, PER_ENDPOINT
from .urls import Url, parse_url

logger = logging.getLogger(__name__)

Signer = Callable[[str, int, bytes], Mapping[str, str]]
Secret = str | bytes | Sequence[str | bytes | None] | None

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


@dataclass(frozen=True, init=False, repr=False)
class Endpoint:
    """One receiver of webhooks. Other keywords override the settings of their names for it."""

    url: str
    secret: Secret
    signer: Signer | str | None
    headers: Mapping[str, str] = field(hash=False)
    envelope: bool
    oauth2: credentials.OAuth2 | None
    client_cert: certificates.ClientCertificate | None
    overrides: Mapping[str, Any] = field(hash=False)
    #: The URL, parsed.
    location: Url = field(compare=False)
    #: The secrets, decoded.
    keys: tuple[secrets.Key, ...] = field(compare=False)

    @conceals_variables
    def __init__(
        self,
        url: str,
        secret: Secret = None,
        *,
        signer: Signer | str | None = None,
        headers: Mapping[str, str] | None = None,
        envelope: bool = True,
        oauth2: Mapping[str, Any] | None = None,
        client_cert: object = None,
        **overrides: Any,
    ) -> None:
        _refuse_unknown(overrides)
        location = parsing.named("url", parse_url, url)
        if bool(secrets.as_list(secret)) != parsing.is_blank(signer):
            raise ConfigurationError(
                'give either a secret or a signer, and not both (signer="none" sends unsigned).'
            )
        has_signer = not parsing.is_blank(signer)
        vars(self).update(
            location=location,
            url=url.strip(),
            secret=tuple(secret) if isinstance(secret, list) else secret,
            keys=() if has_signer else parsing.named("secret", secrets.signing_keys, secret),
            signer=parsing.named("signer", _signer, signer) if has_signer else None,
            headers=parsing.named("headers", clean_headers, headers or {}),
            envelope=parsing.named("envelope", parsing.boolean, envelope),
            oauth2=parsing.named("oauth2", credentials.oauth2, oauth2) if oauth2 else None,
            client_cert=parsing.named("client_cert", certificates.client_certificate, client_cert)
            if client_cert
            else None,
            overrides={
                name: parsing.named(name, PARSERS[name], value)
                for name, value in overrides.items()
                if not parsing.is_blank(value)
            },
        )
        has_header = "authorization" in map(str.lower, self.headers)
        if bool(location.credentials) + has_header + bool(oauth2) > 1:
            raise ConfigurationError(
                "give only one of user:password@ in the url, an Authorization header and oauth2."
            )
        if client_cert and location.scheme != "https":
            raise ConfigurationError("a client certificate needs an https:// url.")
        for warning in self.warnings():
            _warn_once(warning)

    def __getstate__(self) -> dict[str, Any]:
        """A spawned child gets its settings by pickle, which an ed25519 key does not allow."""
        return {**vars(self), "keys": ()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(
            state, keys=() if state["signer"] else secrets.signing_keys(state["secret"])
        )

    def __getattr__(self, name: str) -> Any:
        """An override, or `None` if the endpoint follows that setting."""
        if name not in PER_ENDPOINT:
            raise AttributeError(name)
        return self.overrides.get(name)

    @property
    def secrets(self) -> list[str]:
        return secrets.as_list(self.secret)

    def warnings(self) -> list[str]:
        found = secrets.weaknesses(self.secret) if self.keys else ()
        return [f"A secret for {self.location.origin} {weakness}." for weakness in found]

    def __repr__(self) -> str:
        return f"<Endpoint {self.location.origin}/...>"


_KEYWORDS = [*list(inspect.signature(Endpoint).parameters)[:-1], *PER_ENDPOINT]


def _refuse_unknown(keywords: Iterable[str]) -> None:
    for key in keywords:
        if key not in _KEYWORDS:
            nearest = difflib.get_close_matches(key, _KEYWORDS, n=1, cutoff=0)[0]
            is_a_word = re.fullmatch(r"[a-z_ -]{1,20}", key)  # Anything else may be a secret.
            shown = repr(key) if is_a_word else "that is not a field's name"
            raise ConfigurationError(f"unknown key {shown}; did you mean {nearest!r}?")


@conceals_variables
def as_endpoint(value: object) -> Endpoint:
    if isinstance(value, Endpoint):
        return value
    if not isinstance(value, Mapping):
        raise ConfigurationError(
            f'give an Endpoint or a dict with "url" and "secret", not {type(value).__name__}.'
        )
    options = {str(key).strip().lower(): item for key, item in value.items()}
    _refuse_unknown(options)
    if "url" not in options:
        raise ConfigurationError("url is missing.")
    return Endpoint(**options)
