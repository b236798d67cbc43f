"""The `Endpoint` class, which says where events are sent and how requests are signed."""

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
from ..destinations import Destination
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

_FRAMING_HEADERS = re.compile(
    r"host|connection|transfer-encoding|upgrade|expect|te|trailer|content-(length|encoding)"
)
_SIGNATURE_HEADERS = ("webhook-id", "webhook-timestamp", "webhook-signature")


@lru_cache(maxsize=1024)
def _warn_once(message: str) -> None:
    """Log a warning, unless this process has recently logged the same message."""
    logger.warning("%s", message)


def clean_headers(headers: object, reserved: Sequence[str] = _SIGNATURE_HEADERS) -> dict[str, str]:
    """Validate an endpoint's custom headers and return them stripped, or raise `ValueError`.

    The `reserved` names are refused, as are headers that frame a request, such as `Host`.
    """
    if not isinstance(headers, Mapping):
        raise ValueError("must be a mapping from header name to value")
    clean = {}
    for key, value in headers.items():
        name = key.strip() if isinstance(key, str) else ""
        if not re.fullmatch(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+", name):
            raise ValueError(tr("has a name with a character that HTTP does not allow there"))
        if _FRAMING_HEADERS.fullmatch(name.lower()) or name.lower() in reserved:
            raise ValueError(tr("cannot set {name}, which the sender writes", name=name))
        if not isinstance(value, str | int) or not str(value).strip().isprintable():
            raise ValueError(
                tr("needs one line of text, with no line break, as the value of {name}", name=name)
            )
        clean[name] = str(value).strip()
    return clean


def _parse_signer(value: object) -> Signer | str:
    """Parse an endpoint's `signer`: a callable, its dotted path, or "none" to send unsigned."""
    if isinstance(value, str) and value.strip().lower() == "none":
        return "none"
    return parsing.function(value)


def _parse_metadata(value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("must be a mapping")
    return value


@dataclass(frozen=True, init=False, repr=False)
class Endpoint:
    """A receiver of webhooks: its URL, how requests to it are signed, and its own settings.

    Give either a `secret` (a list of secrets during a rotation) or a `signer`. Any further keyword,
    such as `timeout` or `max_events`, overrides the setting of that name for this endpoint. Raises
    `ConfigurationError` for an invalid value or an unknown keyword.
    """

    url: str
    secret: Secret
    signer: Signer | str | None
    headers: Mapping[str, str] = field(hash=False)
    #: `True` sends batches, `False` sends each event bare and alone, and `None` lets the format
    #: decide.
    envelope: bool | None
    oauth2: credentials.OAuth2 | None
    client_cert: certificates.ClientCertificate | None
    #: Certificate authorities, as PEM text, that are trusted for this endpoint alone.
    ca_cert: str | None
    #: The name of the request format: a built-in one, or a key of `webhook_batch_formats`.
    format: str
    #: Arbitrary values that are passed to the format's functions.
    metadata: Mapping[str, Any] = field(hash=False)
    #: The settings that this endpoint overrides, by name.
    overrides: Mapping[str, Any] = field(hash=False)
    #: The URL, parsed.
    location: Url = field(compare=False)
    #: Set only for a stored endpoint that is a queue, a bucket or a bus. See `for_destination`.
    destination: Destination | None = field(default=None, compare=False)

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
            signer=parsing.named("signer", _parse_signer, signer) if has_signer else None,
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
            metadata=parsing.named("metadata", _parse_metadata, metadata or {}),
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
        # Other formats are defined in the settings, so `applied_to` checks their secrets.
        if self.format == STANDARD:
            self.check_secrets(BUILT_IN[STANDARD])

    @conceals_variables
    def applied_to(self, settings: Settings) -> Settings:
        """Return the settings with this endpoint's overrides and its format's rate limit applied.

        Raises `ConfigurationError` if the format is unknown, if the secrets do not suit the format,
        or if the timeout is too long.
        """
        request_format = settings.format_named(self.format)
        if self.format != STANDARD:
            self.check_secrets(request_format)
        if not (self.overrides or request_format.rate_limit or self.destination):
            return settings
        effective = copy(settings)  # Several times as quick as `dataclasses.replace`.
        vars(effective).update(self.overrides)
        if format_limit := request_format.rate_limit:
            vars(effective)["rate_limit"] = min(effective.rate_limit or format_limit, format_limit)
        for name, most in self.destination.limits.items() if self.destination else ():
            vars(effective)[name] = min(getattr(effective, name), most)
        effective.check_timeout("timeout")
        return effective

    def gets_batches(self, request_format: Format) -> bool:
        """Return whether the endpoint is sent batches in this format, and not single events."""
        wants_batches = (
            batches_by_default(request_format) if self.envelope is None else self.envelope
        )
        return bool(self.destination) or (wants_batches and request_format.batch)

    def check_secrets(self, request_format: Format) -> None:
        """Raise `ConfigurationError` unless the endpoint's secret or signer suits the format.

        A secret that is valid but weak is only logged.
        """
        needs_secret = request_format.sign is None or isinstance(request_format.sign, HmacSigner)
        if (self.signer and self.secrets) or (needs_secret and not (self.signer or self.secrets)):
            raise ConfigurationError(
                'give either a secret or a signer, and not both (signer="none" sends unsigned).'
            )
        if "" in self.secrets and request_format.sign:
            raise ConfigurationError("secret must be text, or a list of texts.")
        for warning in self.warnings(request_format):
            _warn_once(warning)

    @cached_property
    def keys(self) -> tuple[secrets.Key, ...]:
        """Return the secrets as Standard Webhooks signing keys, or no keys if `signer` is set."""
        return () if self.signer else parsing.named("secret", secrets.signing_keys, self.secret)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, without the cached `keys`.

        A spawned child process gets its settings by pickle, and ed25519 keys cannot be pickled.
        """
        return {name: value for name, value in vars(self).items() if name != "keys"}

    def __getattr__(self, name: str) -> Any:
        """Return the endpoint's override of the setting `name`, or `None` if it has no override."""
        if name not in PER_ENDPOINT:
            raise AttributeError(name)
        return self.overrides.get(name)

    @property
    def secrets(self) -> list[str]:
        """Return the endpoint's secrets as a list of texts, which is empty if it has none."""
        return secrets.as_list(self.secret)

    def warnings(self, request_format: Format) -> list[str]:
        """Return a message for each weakness of the endpoint's secrets, such as a short key."""
        keys = () if request_format.sign else self.keys
        weaknesses = secrets.weaknesses(self.secret, keys) if keys else ()
        return [f"A secret for {self.location.origin} {weakness}." for weakness in weaknesses]

    def __repr__(self) -> str:
        return f"<Endpoint {self.location.origin}/...>"


_KEYWORDS = [*list(inspect.signature(Endpoint).parameters)[:-1], *PER_ENDPOINT]


@conceals_variables
def for_destination(destination: Destination, **options: Any) -> Endpoint:
    """Return the endpoint that sends to a destination. `options` are keywords of `Endpoint`.

    The endpoint's `location` is the URL of the AWS service, to which requests go. Its `url` is the
    address of the queue, bucket or bus, as it is shown to people.
    """
    endpoint = Endpoint(destination.url, signer="none", **options)
    vars(endpoint).update(destination=destination, url=destination.address)
    return endpoint


def _refuse_unknown(keywords: Iterable[str]) -> None:
    """Raise `ConfigurationError` for a keyword that `Endpoint` does not take, with a suggestion."""
    for key in keywords:
        if key not in _KEYWORDS:
            nearest = difflib.get_close_matches(key, _KEYWORDS, n=1, cutoff=0)[0]
            is_a_word = re.fullmatch(r"[a-z_ -]{1,20}", key)  # Anything else may be a secret.
            shown = repr(key) if is_a_word else "that is not a field's name"
            raise ConfigurationError(f"unknown key {shown}; did you mean {nearest!r}?")


@conceals_variables
def as_endpoint(value: object) -> Endpoint:
    """Convert a dict of an endpoint's fields to an `Endpoint`, or return a given `Endpoint`."""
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
