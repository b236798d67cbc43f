"""Checks what customers type for an endpoint. Each function returns the clean value."""

import enum
import ipaddress
import re

from ...base.encoding import AppId
from ...config import parsing, secrets
from ...config.urls import parse_url
from ...http.guard import is_allowed
from ...runtime.celery_apps import find_celery_app
from ...runtime.core import runtime_for

_NAME = r"[\w:/-]+(\.[\w:/-]+)*"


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
    if not re.fullmatch(_NAME, name := parsing.text(event_type)) or len(name) > 255:
        raise ValueError(f'must be a name such as "order.paid", not {name[:255]!r}')
    return name


def clean_patterns(patterns: object) -> list[str]:
    if isinstance(patterns, str):
        patterns = patterns.replace(",", " ").split()
    if not isinstance(patterns, list | tuple | set | None):
        raise ValueError("must be a list of event types")
    clean = [parsing.text(pattern) for pattern in patterns or ()]
    for pattern in clean:
        if not re.fullmatch(rf"\*|{_NAME}(\.\*)?", pattern):
            raise ValueError(f'must be like "order.paid" or "order.*", not {pattern!r}')
    return clean


def matches(patterns: list[str], event_type: str) -> bool:
    name = event_type.casefold()
    return not patterns or any(
        name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern
        for pattern in map(str.casefold, patterns)
    )


def clean_secret(secret: object) -> str:
    if len(secrets.signing_keys(secret)) > 1:
        raise ValueError("must be one secret; rotate_secret() keeps the old one valid")
    return secrets.as_list(secret)[0]


def clean_url(url: object) -> str:
    parse_url(text := parsing.text(url))
    return text


def check_address(url: str) -> None:
    """Refuse early what the address guard would. Names are judged when they are dialled."""
    host, settings = parse_url(url).host, runtime_for(find_celery_app()).settings
    try:
        address = str(ipaddress.ip_address("127.0.0.1" if host == "localhost" else host))
    except ValueError:
        return
    if not (settings.proxy or is_allowed(address, settings.allowed_networks)):
        raise ValueError("must be a public address, or in webhook_batch_allowed_networks")
