"""Where an app's events go, and how they are signed."""

import difflib
import inspect
import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from ..base.concealing import conceals_variables
from ..base.language import tr
from ..errors import ConfigurationError
from ..formats import BUILT_IN
from ..formats.cloudevents import batches_by_default
from ..formats.format import STANDARD, Format
from ..formats.signers import HmacSigner
from . import certificates, credentials, format_names, parsing, secrets
from .settings import PARSERS, PER_ENDPOINT, Settings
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
            raise ValueError(tr("has a name with a character that HTTP does not allow there"))
        if _FRAMING.fullmatch(name.lower()) or name.lower() in reserved:
            raise ValueError(tr("cannot set {name}, which the sender writes", name=name))
        if not isinstance(value, str | int) or not str(value).strip().isprintable():
            raise ValueError(
                tr("needs one line of text, with no line break, as the value of {name}", name=name)
            )
        clean[name] = str(value).strip()
    return clean


def _signer(value: object) -> Signer | str:
    if isinstance(value, str) and value.strip().lower() == "none":
        return "none"
    return parsing.function(value)


def _metadata(value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("must be a mapping")
    return value


@dataclass(frozen=True, init=False, repr=False)
class Endpoint:
    """One receiver of webhooks. Other keywords override the settings of their names for it."""

    url: str
    secret: Secret
    signer: Signer | str | None
    headers: Mapping[str, str] = field(hash=False)
    #: `None` leaves it to the format.
    envelope: bool | None
    oauth2: credentials.OAuth2 | None
    client_cert: certificates.ClientCertificate | None
    #: As PEM.
    ca_cert: str | None
    #: Its name in the settings.
    format: str
    metadata: Mapping[str, Any] = field(hash=False)
    overrides: Mapping[str, Any] = field(hash=False)
    #: The URL, parsed.
    location: Url = field(compare=False)

    @conceals_variables
    def __init__(
        self,
        url: str,
        secret: Secret = None,
        *,
        signer: Signer | str | None = None,
        headers: Mapping[str, str] | None = None,
        envelope: bool | None = None,
        oauth2: Mapping[str, Any] | None = None,
        client_cert: object = None,
        ca_cert: object = None,
        format: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        **overrides: Any,
    ) -> None:
        _refuse_unknown(overrides)
        location = parsing.named("url", parse_url, url)
        has_signer, has_format = not parsing.is_blank(signer), not parsing.is_blank(format)
        vars(self).update(
            location=location,
            url=url.strip(),
            secret=tuple(secret) if isinstance(secret, list) else secret,
            signer=parsing.named("signer", _signer, signer) if has_signer else None,
            headers=parsing.named("headers", clean_headers, headers or {}),
            envelope=None
            if envelope is None
            else parsing.named("envelope", parsing.boolean, envelope),
            oauth2=parsing.named("oauth2", credentials.oauth2, oauth2) if oauth2 else None,
            client_cert=parsing.named("client_cert", certificates.client_certificate, client_cert)
            if client_cert
            else None,
            ca_cert=parsing.named("ca_cert", certificates.authorities, ca_cert)
            if ca_cert
            else None,
            format=parsing.named("format", format_names.clean_name, format)
            if has_format
            else STANDARD,
            metadata=parsing.named("metadata", _metadata, metadata or {}),
            overrides={
                name: parsing.named(name, PARSERS[name], value)
                for name, value in overrides.items()
                if not parsing.is_blank(value)
            },
        )
        has_header = "authorization" in map(str.lower, self.headers)
        if bool(location.credentials) + has_header + bool(oauth2) > 1:
            raise ConfigurationError(
                tr(
                    "give only one of user:password@ in the url, an Authorization header and "
                    "oauth2."
                )
            )
        if client_cert and location.scheme != "https":
            raise ConfigurationError(tr("a client certificate needs an https:// url."))
        if ca_cert and location.scheme != "https":
            raise ConfigurationError(tr("an authority's certificate needs an https:// url."))
        if self.format == STANDARD:  # Of any other, only the settings know how it signs.
            self.check_secrets(BUILT_IN[STANDARD])

    @conceals_variables
    def applied_to(self, settings: Settings) -> Settings:
        """Return the settings in force for this endpoint. It raises if they do not suit it."""
        its_format = settings.format_named(self.format)
        if self.format != STANDARD:
            self.check_secrets(its_format)
        if not (self.overrides or its_format.rate_limit):
            return settings
        own = copy(settings)  # Several times as quick as `dataclasses.replace`.
        vars(own).update(self.overrides)
        if most := its_format.rate_limit:
            vars(own)["rate_limit"] = min(own.rate_limit or most, most)
        own.check_timeout("timeout")
        return own

    def gets_batches(self, its_format: Format) -> bool:
        is_wanted = batches_by_default(its_format) if self.envelope is None else self.envelope
        return is_wanted and its_format.batch

    def check_secrets(self, its_format: Format) -> None:
        needs_one = its_format.sign is None or isinstance(its_format.sign, HmacSigner)
        if (self.signer and self.secrets) or (needs_one and not (self.signer or self.secrets)):
            raise ConfigurationError(
                'give either a secret or a signer, and not both (signer="none" sends unsigned).'
            )
        if "" in self.secrets and its_format.sign:
            raise ConfigurationError("secret must be text, or a list of texts.")
        for warning in self.warnings(its_format):
            _warn_once(warning)

    @cached_property
    def keys(self) -> tuple[secrets.Key, ...]:
        """The secrets, decoded as Standard Webhooks has them."""
        return () if self.signer else parsing.named("secret", secrets.signing_keys, self.secret)

    def __getstate__(self) -> dict[str, Any]:
        """A spawned child gets its settings by pickle, which an ed25519 key does not allow."""
        return {name: value for name, value in vars(self).items() if name != "keys"}

    def __getattr__(self, name: str) -> Any:
        """An override, or `None` if the endpoint follows that setting."""
        if name not in PER_ENDPOINT:
            raise AttributeError(name)
        return self.overrides.get(name)

    @property
    def secrets(self) -> list[str]:
        return secrets.as_list(self.secret)

    def warnings(self, its_format: Format) -> list[str]:
        found = secrets.weaknesses(self.secret) if not its_format.sign and self.keys else ()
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
