"""Checks what people give for an endpoint or an event. Each function returns the clean value."""

import enum
import ipaddress
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.headerregistry import Address
from functools import partial
from typing import Any, TypeVar

from ...base.concealing import conceals_variables
from ...base.encoding import AppId, encode_event, is_endpoint_id
from ...base.language import number, tr, tr_later
from ...base.text import printable
from ...config import catalogue, certificates, credentials, format_names, parsing, secrets
from ...config.endpoint import clean_headers
from ...config.settings import PARSERS, Settings
from ...config.urls import parse_url
from ...errors import InvalidEvent
from ...formats import Format
from ...http.guard import is_allowed
from ..errors import InvalidEndpoint
from . import filters
from .encryption import is_encrypted
from .record import OPTIONS

T = TypeVar("T")

KINDS = ("push", "poll")
#: In characters, as the columns are made.
LONGEST = {"url": 2048, "description": 255, "secret": 255, "notify_email": 254, "rate_limit": 32}
#: Each `publish` goes through all of a tenant's patterns and filters.
_MOST_PATTERNS, _MOST_PATHS, _FILTER_BYTES = 1000, 10, 8192
_LONGEST_PATH = 200
_METADATA_BYTES = 16_384
#: How the sentence about a field that a customer sets begins.
_SUBJECTS = {
    "url": tr_later("The URL {problem}."),
    "description": tr_later("The description {problem}."),
    "event_types": tr_later("The list of event types {problem}."),
    "filter": tr_later("The filter {problem}."),
    "rate_limit": tr_later("The rate limit {problem}."),
    "notify_email": tr_later("The address for notices {problem}."),
    "headers": tr_later("The list of headers {problem}."),
    "oauth2": tr_later("OAuth2 {problem}."),
    "client_cert": tr_later("The client certificate {problem}."),
    "ca_cert": tr_later("The CA certificate {problem}."),
}


def problem_with(field: str, error: ValueError) -> str:
    subject = _SUBJECTS.get(field, f"The {field.replace('_', ' ')} {{problem}}.")
    return tr(subject, problem=error)


def clean_argument(what: str, clean: Callable[[Any], T], value: object) -> T:
    """For an argument of a public call, whose error is an `InvalidEvent`."""
    try:
        return clean(value)
    except ValueError as error:
        raise InvalidEvent(f"The {what} {error}.") from None


def clean_tenant(tenant: object) -> str:
    if isinstance(tenant, enum.Enum):
        tenant = tenant.value
    # Not a model instance: its str() may be a name that two tenants share.
    if isinstance(tenant, bool) or not isinstance(tenant, AppId):
        raise ValueError(f"must be a string, an int or a UUID, not {type(tenant).__name__}")
    text = str(tenant)
    if not (text.strip() and len(text) <= 255 and text.isprintable()):
        raise ValueError("must be 1 to 255 printable characters")
    return text


tenant_argument = partial(clean_argument, "tenant", clean_tenant)


def clean_event_type(settings: Settings, event_type: object) -> str:
    """In the catalogue's spelling, if there is one."""
    name, types = catalogue.clean_name(event_type), settings.event_types
    if types and name.casefold() not in types:
        catalogue.refuse_unknown(name, types)
    return types[name.casefold()].name if types else name


def _app_id(app_id: object) -> str:
    if not is_endpoint_id(text := str(app_id).strip().lower()):
        raise ValueError("must be ep_ and 32 hex digits; leave it out to get one")
    return text


def _kind(given: object) -> str:
    if (word := "push" if parsing.is_blank(given) else str(given).strip().lower()) not in KINDS:
        raise ValueError('must be "push" or "poll"')
    return word


def _patterns(settings: Settings, patterns: object) -> list[str]:
    if isinstance(patterns, str):  # It may be typed as JSON.
        patterns = re.sub(r"""[\[\]"',]""", " ", patterns).split()
    if not isinstance(patterns, list | tuple | set | None):
        raise ValueError("must be a list of event types")
    if len(patterns or ()) > _MOST_PATTERNS:
        raise ValueError(
            tr(
                "can be at most {most}; a pattern such as order.* is one",
                most=number(_MOST_PATTERNS),
            )
        )
    clean = list(map(catalogue.clean_pattern, patterns or ()))
    for pattern in clean:
        catalogue.refuse_unknown(pattern, settings.event_types)
    return clean


def _json_object(given: object, most_bytes: int) -> dict[str, Any] | None:
    """It may be typed as JSON."""
    if parsing.is_blank(given):
        return None
    try:
        is_short_text = isinstance(given, str) and len(given) <= 4 * most_bytes
        plain = json.loads(str(given)) if is_short_text else given
        text = encode_event(plain, most_bytes).decode()
    except (ValueError, RecursionError, InvalidEvent):
        text = ""
    if not text.startswith("{"):
        raise ValueError(
            tr(
                "must be a JSON object such as {example}, of at most {most} bytes",
                example='{"id": 7}',
                most=number(most_bytes),
            )
        )
    if re.search(r"\\u(0000|d)", text.replace("\\\\", "")):  # PostgreSQL's JSON cannot hold these.
        raise ValueError(tr("cannot hold a NUL or half of a character"))
    return dict(json.loads(text))


def _filter(given: object) -> dict[str, Any] | None:
    paths = filters.clean(_json_object(filters.with_numbers(given), _FILTER_BYTES) or {})
    if len(paths) > _MOST_PATHS:
        raise ValueError(tr("takes at most {most} paths", most=_MOST_PATHS))
    for path, values in paths.items():
        if len(path) > _LONGEST_PATH:
            raise ValueError(tr("takes paths of at most {most} characters", most=_LONGEST_PATH))
        filters.check_path(path)
        if not path or values == []:
            raise ValueError(
                tr("would let no event pass: {path} needs a path and a value", path=repr(path))
            )
    return paths or None


def format_of(settings: Settings, given: object) -> tuple[str, Format]:
    name = settings.default_format if parsing.is_blank(given) else format_names.clean_name(given)
    if name not in settings.all_formats:
        raise ValueError(f"must be one of those in webhook_batch_formats, and {name!r} is not")
    return name, settings.all_formats[name]


def _secret(given: object, is_text: bool) -> str:
    """One that is text is kept exactly, since its receiver's key is exactly that."""
    found = secrets.as_given(given) or [secrets.generate_secret()]
    if found[1:]:
        raise ValueError("must be one secret; rotate_secret() keeps the old one valid")
    if not is_text:
        secrets.signing_keys(found)
        return secrets.as_list(found)[0]
    text = found[0].decode(errors="surrogateescape") if isinstance(found[0], bytes) else found[0]
    if not isinstance(text, str) or re.search("[\0\ud800-\udfff]", text) or is_encrypted(text):
        raise ValueError("must be text")
    return text


def _authorities(given: object) -> str | None:
    return None if parsing.is_blank(given) else certificates.pasted_authorities(parsing.text(given))


def _url(settings: Settings, url: object) -> str:
    """It refuses early what the address guard would. Names are judged when they are dialled."""
    host = parse_url(text := parsing.text(url)).host
    try:
        address = str(ipaddress.ip_address("127.0.0.1" if host == "localhost" else host))
    except ValueError:
        return text
    if not (settings.proxy or is_allowed(address, settings.allowed_networks)):
        raise ValueError(tr("must be a public address"))
    return text


def _oauth2(settings: Settings, given: Any) -> dict[str, Any] | None:
    if not given:
        return None
    client, keys = credentials.oauth2(given), credentials.OAUTH2_KEYS
    typed = {str(key).strip().lower(): value for key, value in given.items()}
    try:
        url = _url(settings, typed["token_url"])
    except ValueError as error:
        raise ValueError(tr("has a token_url that {problem}", problem=error)) from None
    values = (url, client.client_id, client.client_secret, client.scope)
    params = {name: list(some) if some[1:] else some[0] for name, some in client.params}
    return {**dict(zip(keys, values, strict=True)), **({"params": params} if params else {})}


def _certificate(given: object) -> str | None:
    if parsing.is_blank(given):
        return None
    parts = given if isinstance(given, list | tuple) else [given]
    certificate = certificates.pasted_certificate("\n".join(map(parsing.text, parts)))
    if flaw := certificate.flaw():
        raise ValueError(tr("would be refused by any server: {reason}", reason=flaw))
    return certificate.pem


def _address(given: object) -> str | None:
    if parsing.is_blank(given):
        return None
    try:
        domain = Address(addr_spec=(text := str(given).strip())).domain
    except Exception:  # Its parser raises several kinds, by accident too.
        domain = ""
    if not re.fullmatch(r"localhost|([\w-]+\.)+[\w-]{2,}", domain):
        raise ValueError(tr("must be one email address"))
    return text


def _option(name: str, value: object) -> Any:
    if parsing.is_blank(value):
        return None
    parsed = PARSERS[name](value)
    if name == "rate_limit":  # As it was typed, since people read it again.
        if not parsed and "/" in str(value):
            raise ValueError(tr("must be above 0; leave it empty for no limit, or pause instead"))
        return "".join(str(value).lower().split())
    return list(parsed) if isinstance(parsed, tuple) else parsed


def cleaners(settings: Settings, *, text_secret: bool = False) -> dict[str, Callable[[Any], Any]]:
    """For the fields of an endpoint that people set. Each raises `ValueError`."""
    return {
        "app_id": _app_id,
        "tenant": clean_tenant,
        "kind": _kind,
        "is_rest_hook": lambda value: parsing.boolean(value) if value else None,
        "url": partial(_url, settings),
        "secret": partial(_secret, is_text=text_secret),
        "headers": lambda headers: clean_headers(headers or {}),
        "event_types": partial(_patterns, settings),
        "description": lambda text: printable(str(text or "").strip()),
        "oauth2": partial(_oauth2, settings),
        "client_cert": _certificate,
        "ca_cert": _authorities,
        "format": lambda name: format_of(settings, name)[0],
        "filter": _filter,
        "metadata": partial(_json_object, most_bytes=_METADATA_BYTES),
        "all_tenants": lambda value: parsing.boolean(value or False),
        "notify_email": _address,
        "notify_language": lambda tag: None if parsing.is_blank(tag) else parsing.language_tag(tag),
        "enabled": parsing.boolean,
        "envelope": lambda value: None if value is None else parsing.boolean(value),
        **{name: partial(_option, name) for name in OPTIONS},
    }


@conceals_variables
def clean_fields(
    settings: Settings, values: Mapping[str, Any], format_name: object
) -> dict[str, Any]:
    """Raises `InvalidEndpoint`. Fields that only the hub sets pass as they are."""
    clean, problems, text_secret = dict(values), {}, True
    with suppress(ValueError):
        text_secret = bool(format_of(settings, format_name)[1].sign)
    for name, cleaner in cleaners(settings, text_secret=text_secret).items():
        try:
            if name in values:
                clean[name] = cleaner(values[name])
                if name in LONGEST and len(clean[name] or "") > LONGEST[name]:
                    raise ValueError(
                        tr("is longer than {most} characters", most=number(LONGEST[name]))
                    )
        except ValueError as error:
            problems[name] = problem_with(name, error)
    if problems:
        raise InvalidEndpoint(problems)
    return clean
