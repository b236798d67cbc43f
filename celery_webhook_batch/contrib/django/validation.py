"""Checks what customers type for an endpoint. Each function returns the clean value."""

import enum
import ipaddress
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

from django import forms
from django.conf import settings as django_settings
from django.core.exceptions import ValidationError
from django.utils import timezone

from ...base.encoding import AppId
from ...base.text import printable
from ...config import catalogue, certificates, credentials, parsing, secrets
from ...config.endpoint import clean_headers
from ...config.secrets import generate_secret
from ...config.settings import PARSERS
from ...config.urls import parse_url
from ...errors import InvalidEvent
from ...http.guard import is_allowed
from .project import webhook_settings


def clean_argument(what: str, clean: Callable[[Any], str], value: object) -> str:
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


def clean_event_type(event_type: object) -> str:
    """In the catalogue's spelling, if there is one."""
    name, types = catalogue.clean_name(event_type), webhook_settings().event_types
    if types and name.casefold() not in types:
        catalogue.refuse_unknown(name, types)
    return types[name.casefold()].name if types else name


def clean_patterns(patterns: object) -> list[str]:
    if isinstance(patterns, str):
        patterns = patterns.replace(",", " ").split()
    if not isinstance(patterns, list | tuple | set | None):
        raise ValueError("must be a list of event types")
    clean = [parsing.text(pattern) for pattern in patterns or ()]
    for pattern in clean:
        if not re.fullmatch(rf"\*|{catalogue.NAME}(\.\*)?", pattern):
            raise ValueError(f'must be like "order.paid" or "order.*", not {pattern!r}')
        catalogue.refuse_unknown(pattern, webhook_settings().event_types)
    return clean


def clean_secret(secret: object) -> str:
    if len(secrets.signing_keys(secret)) > 1:
        raise ValueError("must be one secret; rotate_secret() keeps the old one valid")
    return secrets.as_list(secret)[0]


def clean_url(url: object) -> str:
    """It refuses early what the address guard would. Names are judged when they are dialled."""
    host, settings = parse_url(text := parsing.text(url)).host, webhook_settings()
    try:
        address = str(ipaddress.ip_address("127.0.0.1" if host == "localhost" else host))
    except ValueError:
        return text
    if not (settings.proxy or is_allowed(address, settings.allowed_networks)):
        raise ValueError("must be a public address")
    return text


def clean_oauth2(given: Any) -> dict[str, Any] | None:
    if not given:
        return None
    client, keys = credentials.oauth2(given), credentials.OAUTH2_KEYS
    typed = {str(key).strip().lower(): value for key, value in given.items()}
    try:
        url = clean_url(typed["token_url"])
    except ValueError as error:
        raise ValueError(f"has a token_url that {error}") from None
    values = (url, client.client_id, client.client_secret, client.scope)
    params = {name: list(some) if some[1:] else some[0] for name, some in client.params}
    return {**dict(zip(keys, values, strict=True)), **({"params": params} if params else {})}


def clean_certificate(given: object) -> str | None:
    if parsing.is_blank(given):
        return None
    parts = given if isinstance(given, list | tuple) else [given]
    certificate = certificates.pasted_certificate("\n".join(map(parsing.text, parts)))
    if flaw := certificate.flaw():
        raise ValueError(f"would be refused by any server: {flaw}")
    return certificate.pem


def clean_address(address: object) -> str | None:
    try:
        return str(forms.EmailField(required=False).clean(address)) or None
    except ValidationError:
        raise ValueError("must be one email address") from None


def refuse_far_years(moment: datetime) -> None:
    """Near the years 1 and 9999, a change of time zone overflows."""
    if not 1000 <= moment.year <= 9000:
        raise ValidationError("The year must be from 1000 to 9000.")


def clean_period(since: object, until: object) -> tuple[datetime, datetime]:
    """A date means its start, and a time with no zone is in the current one."""

    def clean(value: object) -> datetime:
        moment: datetime = forms.DateTimeField(validators=[refuse_far_years]).clean(value)
        return (
            moment
            if django_settings.USE_TZ or timezone.is_naive(moment)
            else timezone.make_naive(moment)
        )

    start, end = clean(since), timezone.now() if until is None else clean(until)
    if start > end:
        raise ValidationError("The start of the period must not be after its end.")
    return start, end


def _option(
    name: str, stored_as: Callable[[Any, Any], Any] = lambda typed, parsed: parsed
) -> Callable[[Any], Any]:
    return lambda value: None if parsing.is_blank(value) else stored_as(value, PARSERS[name](value))


#: For the fields of an endpoint.
CLEANERS: dict[str, Callable[[Any], Any]] = {
    "tenant": clean_tenant,
    "url": clean_url,
    "secret": lambda secret: clean_secret(secret or generate_secret()),
    "headers": lambda headers: clean_headers(headers or {}),
    "event_types": clean_patterns,
    "description": lambda text: printable(str(text or "").strip()),
    "oauth2": clean_oauth2,
    "client_cert": clean_certificate,
    "notify_email": clean_address,
    "envelope": lambda value: None if value is None else parsing.boolean(value),
    **{
        name: _option(name)
        for name in ("max_events", "max_bytes", "concurrency", "set_aside_after")
    },
    "rate_limit": _option("rate_limit", lambda typed, _: "".join(str(typed).lower().split())),
    "success_statuses": _option("success_statuses", lambda _, parsed: list(parsed)),
}
