"""An endpoint as JSON, with `***` in place of each credential; and the way back."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ...config.credentials import COMMON_PARAMS
from ...config.settings import Settings
from ...hub.context import HubContext
from ...hub.endpoints.filters import listed
from ...hub.endpoints.record import EndpointRecord
from ...hub.status import health
from ..form_fields import MASK, has_mask, has_secret_path, masked
from .calls import iso
from .problems import invalid

_PLAIN = (
    "description",
    "event_types",
    "filter",
    "rate_limit",
    "notify_email",
    "notify_language",
    "ca_cert",
)


def each(hub: HubContext, endpoints: Sequence[EndpointRecord]) -> list[dict[str, Any]]:
    return [
        {
            "id": one.app_id,
            "kind": "poll" if one.polls else "push",
            **{name: getattr(one, name) for name in _PLAIN},
            **_credentials(hub.settings, one),
            "format": one.format_name,
            "envelope": one.envelope is not False,
            "enabled": one.enabled,
            "verified": not one.is_unverified,
            "created_at": iso(one.created_at),
            "old_secrets_end": iso(one.old_secrets_end),
            "health": {
                **{name: getattr(its, name) for name in ("state", "why", "what_next")},
                **{name: getattr(its, name) for name in ("waiting", "set_aside", "not_sent")},
                "refused_event_id": its.refused_event_id,
                "held_by_staff": its.is_held_by_staff,
                "polled_at": iso(one.polled_at),
            },
        }
        for one, its in zip(endpoints, health.of(hub, endpoints, staff=False), strict=True)
    ]


def secret_of(endpoint: EndpointRecord) -> dict[str, str | None]:
    """A private key never leaves."""
    public_key = endpoint.public_key
    return {"secret": None if public_key else endpoint.secret, "public_key": public_key}


def unmasked(
    settings: Settings, stored: EndpointRecord | None, given: Mapping[str, Any]
) -> dict[str, Any]:
    """These fields, with the stored value wherever the caller gave back what it was shown."""
    shown = _credentials(settings, stored) if stored else {}
    fields = dict(given)
    for name in given.keys() & {"url", "headers", "oauth2", "client_cert"}:
        fields[name] = _restored(name, given[name], shown.get(name), getattr(stored, name, None))
    return fields


def _restored(field: str, given: Any, shown: Any, stored: Any) -> Any:
    if given == shown:
        return stored if shown is not None else given
    if isinstance(given, dict):
        pairs = shown.items() if isinstance(shown, dict) else ()
        known = {key.lower(): (one, stored[key]) for key, one in pairs}
        return {
            key: _restored(field, one, *known.get(key.lower(), (None, None)))
            for key, one in given.items()
        }
    if any(isinstance(one, str) and has_mask(one) for one in listed(given)):
        raise invalid({field: f"Give the whole value in place of {MASK}."})
    return given


def _credentials(settings: Settings, endpoint: EndpointRecord) -> dict[str, Any]:
    if endpoint.is_unreadable:  # What it has is unknown.
        return {"url": MASK, "headers": None, "oauth2": None, "client_cert": None}
    client = dict(endpoint.oauth2 or {})
    if client:
        client |= {"token_url": _url(client["token_url"]), "client_secret": MASK}
    if "params" in client:
        client["params"] = {
            name: value if name in COMMON_PARAMS else MASK
            for name, value in client["params"].items()
        }
    is_secret = has_secret_path(settings, endpoint)
    return {
        "url": None
        if endpoint.polls
        else f"{endpoint.origin}/{MASK}"
        if is_secret
        else _url(endpoint.url),
        "headers": dict.fromkeys(endpoint.headers, MASK),
        "oauth2": client or None,
        "client_cert": MASK if endpoint.client_cert else None,
    }


def _url(url: str) -> str:
    return re.sub(r"[?#].*", f"?{MASK}", masked(url), flags=re.DOTALL)
