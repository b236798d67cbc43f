"""Validates and normalises what people give for an endpoint, a tenant or an event type.

The `ValueError` of a cleaning function holds the end of a sentence, such as "must be text".
`problem_with` and `clean_argument` put the field's name in front.
"""

import enum
import ipaddress
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.headerregistry import Address
from functools import partial
from typing import Any, TypeVar

from ... import destinations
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

KINDS = ("push", "poll", *destinations.KINDS)
#: The longest value of each field in characters, which is the width of its column.
LONGEST = {"url": 2048, "description": 255, "secret": 255, "notify_email": 254, "rate_limit": 32}
#: These are limited because every `publish` checks all of a tenant's patterns and filters.
_MOST_PATTERNS, _MOST_PATHS, _FILTER_BYTES = 1000, 10, 8192
_LONGEST_PATH = 200
_METADATA_BYTES = 16_384
#: For each field that a customer sets, the translatable sentence that reports a problem with it.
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
    """Return the translated sentence that says what is wrong with a field's value."""
    subject = _SUBJECTS.get(field, f"The {field.replace('_', ' ')} {{problem}}.")
    return tr(subject, problem=error)


def clean_argument(what: str, clean: Callable[[Any], T], value: object) -> T:
    """Return `clean(value)`, and turn its `ValueError` into an `InvalidEvent` that names `what`."""
    try:
        return clean(value)
    except ValueError as error:
        raise InvalidEvent(f"The {what} {error}.") from None


def clean_tenant(tenant: object) -> str:
    if isinstance(tenant, enum.Enum):
        tenant = tenant.value
    # Refuse a model instance, because its str() may be a name that two tenants share.
    if isinstance(tenant, bool) or not isinstance(tenant, AppId):
        raise ValueError(f"must be a string, an int or a UUID, not {type(tenant).__name__}")
    text = str(tenant)
    if not (text.strip() and len(text) <= 255 and text.isprintable()):
        raise ValueError("must be 1 to 255 printable characters")
    return text


tenant_argument = partial(clean_argument, "tenant", clean_tenant)


def clean_event_type(settings: Settings, event_type: object) -> str:
    """Return a valid event type, spelled as in the setting `event_types` if that is set."""
    name, types = catalogue.clean_name(event_type), settings.allowed_types
    if types and name.casefold() not in types:
        catalogue.refuse_unknown(name, types)
    return types[name.casefold()].name if types else name


def _app_id(app_id: object) -> str:
    if not is_endpoint_id(text := str(app_id).strip().lower()):
        raise ValueError("must be ep_ and 32 hex digits; leave it out to get one")
    return text


def clean_kind(value: object) -> str:
    if (word := "push" if parsing.is_blank(value) else str(value).strip().lower()) not in KINDS:
        raise ValueError(f"must be one of {', '.join(KINDS)}")
    return word


def clean_patterns(settings: Settings, patterns: object) -> list[str]:
    if isinstance(patterns, str):  # People type the list as JSON, too.
        patterns = re.sub(r"""[\[\]"',]""", " ", patterns).split()
    if not isinstance(patterns, list | tuple | set | None):
        raise ValueError("must be a list of event types")
    if len(patterns or ()) > _MOST_PATTERNS:
        raise ValueError(
            tr(
                "can have at most {most} entries; a pattern such as order.* counts as one entry",
                most=number(_MOST_PATTERNS),
            )
        )
    clean = list(map(catalogue.clean_pattern, patterns or ()))
    for pattern in clean:
        catalogue.refuse_unknown(pattern, settings.allowed_types)
    return clean


def _json_object(value: object, most_bytes: int) -> dict[str, Any] | None:
    """Return a JSON object that was given as a mapping or as text, or `None` if it is blank."""
    if parsing.is_blank(value):
        return None
    try:
        is_short_text = isinstance(value, str) and len(value) <= 4 * most_bytes
        plain = json.loads(str(value)) if is_short_text else value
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
    if re.search(r"\\u(0000|d)", text.replace("\\\\", "")):  # PostgreSQL's JSON refuses these.
        raise ValueError(tr("cannot hold a NUL or an unpaired surrogate"))
    return dict(json.loads(text))


def _filter(settings: Settings, value: object) -> dict[str, Any] | None:
    given = _json_object(filters.with_numbers(value), _FILTER_BYTES) or {}
    given_by_type = (
        given.pop(filters.FOR_TYPE) if isinstance(given.get(filters.FOR_TYPE), dict) else {}
    )
    paths, by_type = _paths(given), dict[str, Any]()
    for given_pattern, wanted in given_by_type.items():
        pattern, conditions = _filter_for_type(settings, given_pattern, wanted)
        if pattern in by_type:
            raise ValueError(tr("names {event_type} twice", event_type=repr(pattern)))
        by_type[pattern] = conditions
    all_values = (values for part in (paths, *by_type.values()) for values in part.values())
    if sum(len(filters.as_list(values)) for values in all_values) > filters.MOST_VALUES:
        raise ValueError(tr("takes at most {most} values", most=filters.MOST_VALUES))
    return (paths | {filters.FOR_TYPE: by_type} if by_type else paths) or None


def _filter_for_type(
    settings: Settings, pattern: str, wanted: object
) -> tuple[str, dict[str, Any]]:
    """Validate one entry under a filter's `$for_type`, and return it in normalised form.

    `pattern` is an event type or a pattern for types, and `wanted` is the filter for those types.
    """
    try:
        catalogue.refuse_unknown(
            pattern := catalogue.clean_pattern(pattern), settings.allowed_types
        )
    except ValueError as error:
        raise ValueError(tr("has an event type that {problem}", problem=error)) from None
    if not (wanted and isinstance(wanted, dict)):
        raise ValueError(
            tr(
                "needs conditions such as {example} for {event_type}",
                example='{"changed": "status"}',
                event_type=repr(pattern),
            )
        )
    paths, entry = _paths(wanted), settings.catalogue.get(pattern.casefold())
    if entry and entry.changed_fields:
        for field in filters.as_list(paths.get(filters.CHANGED, [])):
            if field not in entry.changed_fields:
                raise ValueError(
                    tr(
                        "names the field {field}, but {event_type} reports only {fields}",
                        field=repr(field),
                        event_type=entry.name,
                        fields=", ".join(entry.changed_fields),
                    )
                )
    return pattern, paths


def _paths(wanted: Mapping[str, Any]) -> dict[str, Any]:
    """Validate a filter's mapping from dotted paths to values, and return it normalised."""
    paths = filters.clean(wanted)
    if len(paths) > _MOST_PATHS:
        raise ValueError(tr("takes at most {most} paths", most=_MOST_PATHS))
    for path, values in paths.items():
        if len(path) > _LONGEST_PATH:
            raise ValueError(tr("takes paths of at most {most} characters", most=_LONGEST_PATH))
        filters.check_path(path)
        if not path or values == []:
            raise ValueError(
                tr("would match no event: {path} needs a path and a value", path=repr(path))
            )
    return paths


def format_of(settings: Settings, value: object) -> tuple[str, Format]:
    """Return the name and the definition of a format. A blank value means the default format."""
    name = settings.default_format if parsing.is_blank(value) else format_names.clean_name(value)
    if name not in settings.all_formats:
        raise ValueError(f"must be one of those in webhook_batch_formats, and {name!r} is not")
    return name, settings.all_formats[name]


def _secret(value: object, is_text: bool) -> str:
    """Return a valid signing secret, or generate a secret if the value is blank.

    `is_text` means that the endpoint's format uses the secret's text as its key. Such a secret is
    kept exactly as given, because the receiver has the same text.
    """
    candidates = secrets.as_given(value) or [secrets.generate_secret()]
    if candidates[1:]:
        raise ValueError("must be one secret; rotate_secret() keeps the old one valid")
    if not is_text:
        secrets.signing_keys(candidates)
        return secrets.as_list(candidates)[0]
    text = (
        candidates[0].decode(errors="surrogateescape")
        if isinstance(candidates[0], bytes)
        else candidates[0]
    )
    if not isinstance(text, str) or re.search("[\0\ud800-\udfff]", text) or is_encrypted(text):
        raise ValueError("must be text")
    return text


def _authorities(value: object) -> str | None:
    return None if parsing.is_blank(value) else certificates.pasted_authorities(parsing.text(value))


def clean_url(settings: Settings, url: object) -> str:
    """Return a valid URL, and refuse an IP address that webhooks may not be sent to.

    A host name is checked later, each time that the sender resolves it.
    """
    host = parse_url(text := parsing.text(url)).host
    try:
        address = str(ipaddress.ip_address("127.0.0.1" if host == "localhost" else host))
    except ValueError:
        return text
    if not (settings.proxy or is_allowed(address, settings.allowed_networks)):
        raise ValueError(tr("must be a public address"))
    return text


def _oauth2(settings: Settings, value: Any) -> dict[str, Any] | None:
    if not value:
        return None
    client, keys = credentials.oauth2(value), credentials.OAUTH2_KEYS
    typed = {str(key).strip().lower(): value for key, value in value.items()}
    try:
        url = clean_url(settings, typed["token_url"])
    except ValueError as error:
        raise ValueError(tr("has a token_url that {problem}", problem=error)) from None
    values = (url, client.client_id, client.client_secret, client.scope)
    params = {name: list(items) if items[1:] else items[0] for name, items in client.params}
    return {**dict(zip(keys, values, strict=True)), **({"params": params} if params else {})}


def _certificate(value: object) -> str | None:
    if parsing.is_blank(value):
        return None
    parts = value if isinstance(value, list | tuple) else [value]
    certificate = certificates.pasted_certificate("\n".join(map(parsing.text, parts)))
    if flaw := certificate.flaw():
        raise ValueError(tr("would be refused by any server: {reason}", reason=flaw))
    return certificate.pem


def _address(value: object) -> str | None:
    if parsing.is_blank(value):
        return None
    try:
        domain = Address(addr_spec=(text := str(value).strip())).domain
    except Exception:  # The address parser raises many kinds of error for bad input.
        domain = ""
    if not re.fullmatch(r"localhost|([\w-]+\.)+[\w-]{2,}", domain):
        raise ValueError(tr("must be one email address"))
    return text


def _option(name: str, value: object) -> Any:
    """Parse the endpoint's own value for a delivery setting. `None` means to use the setting."""
    if parsing.is_blank(value):
        return None
    parsed = PARSERS[name](value)
    if name == "rate_limit":  # Keep the text, because forms show it again.
        if not parsed and "/" in str(value):
            raise ValueError(tr("must be above 0; leave it empty for no limit, or pause instead"))
        return "".join(str(value).lower().split())
    return list(parsed) if isinstance(parsed, tuple) else parsed


def cleaners(settings: Settings, *, text_secret: bool = False) -> dict[str, Callable[[Any], Any]]:
    """Return the cleaning function of each endpoint field that people can set.

    Each function returns the normalised value or raises `ValueError`.
    """
    return {
        "app_id": _app_id,
        "tenant": clean_tenant,
        "kind": clean_kind,
        "is_rest_hook": lambda value: parsing.boolean(value) if value else None,
        "url": partial(clean_url, settings),
        "secret": partial(_secret, is_text=text_secret),
        "headers": lambda headers: clean_headers(headers or {}),
        "event_types": partial(clean_patterns, settings),
        "description": lambda text: printable(str(text or "").strip()),
        "oauth2": partial(_oauth2, settings),
        "client_cert": _certificate,
        "ca_cert": _authorities,
        "format": lambda name: format_of(settings, name)[0],
        "filter": partial(_filter, settings),
        "metadata": partial(_json_object, most_bytes=_METADATA_BYTES),
        "all_tenants": lambda value: parsing.boolean(value or False),
        "staff_owned": lambda value: parsing.boolean(value or False),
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
    """Return the normalised values, or raise an `InvalidEndpoint` that lists every bad field.

    Fields that only the package sets, such as `gone_at`, are returned unchanged.
    """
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
