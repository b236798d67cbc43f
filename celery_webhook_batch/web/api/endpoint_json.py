"""Converts endpoints to JSON with `***` in place of credentials, and restores masked values."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...base.language import tr
from ...config.credentials import COMMON_PARAMS
from ...config.settings import Settings
from ...destinations import InvalidDestination
from ...hub.context import HubContext
from ...hub.endpoints.filters import as_list
from ...hub.endpoints.record import EndpointRecord
from ...hub.status import health
from .. import destination_fields, hidden_credentials
from ..form_fields import MASK, has_mask, masked, url_without_credentials, without_query
from .calls import iso
from .problems import invalid

_UNMASKED_FIELDS = (
    "description",
    "event_types",
    "filter",
    "rate_limit",
    "notify_email",
    "notify_language",
    "ca_cert",
)
_HEALTH_FIELDS = ("state", "why", "what_next", "waiting", "set_aside", "not_sent")


def to_json(hub: HubContext, endpoints: Sequence[EndpointRecord]) -> list[dict[str, Any]]:
    """Return the JSON of each endpoint, with its health and with its credentials masked."""
    return [
        {
            "id": endpoint.app_id,
            "kind": endpoint.kind or "push",
            **{name: getattr(endpoint, name) for name in _UNMASKED_FIELDS},
            **_masked_credentials(hub.settings, endpoint),
            "format": endpoint.format_name,
            "envelope": endpoint.envelope is not False,
            "enabled": endpoint.enabled,
            "verified": not endpoint.is_unverified,
            "staff_owned": bool(endpoint.staff_owned),
            "credentials_hidden": _lacks_credentials(endpoint),
            "created_at": iso(endpoint.created_at),
            "old_secrets_end": iso(endpoint.old_secrets_end),
            "health": {
                **{name: getattr(endpoint_health, name) for name in _HEALTH_FIELDS},
                "waiting_at_least": endpoint_health.waiting or endpoint_health.at_least.waiting,
                "refused_event_id": endpoint_health.refused_event_id,
                "held_by_staff": endpoint_health.is_held_by_staff,
                "polled_at": iso(endpoint.polled_at),
            },
        }
        for endpoint, endpoint_health in zip(
            endpoints, health.assess(hub, endpoints, staff=False), strict=True
        )
    ]


def secret_of(endpoint: EndpointRecord) -> dict[str, str | None]:
    """Return the JSON with the endpoint's shared secret, or else with its public key.

    An ed25519 private key is never returned. A destination has neither, since nothing is signed
    for it.
    """
    if endpoint.has_destination:
        return {"secret": None, "public_key": None}
    public_key = endpoint.public_key
    return {"secret": None if public_key else endpoint.secret, "public_key": public_key}


def restore_masked(
    settings: Settings, stored: EndpointRecord | None, submitted: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the submitted fields, with the stored credentials in place of their masks (`***`).

    The API masks credentials in its responses. Restoring them lets a caller read a field, edit a
    part of it and send it back in a PATCH. A change that would send a stored credential to another
    server raises a 422.
    """
    shown = _masked_credentials(settings, stored) if stored else {}
    fields = dict(submitted)
    for name in submitted.keys() & {"url", "headers", "oauth2", "client_cert"}:
        fields[name] = _restore_value(
            name, submitted[name], shown.get(name), getattr(stored, name, None)
        )
    if kept := [
        name
        for name in hidden_credentials.to_enter_again(stored, fields)
        if name not in submitted or fields[name] != submitted[name]
    ]:
        raise invalid(dict.fromkeys(kept, tr(hidden_credentials.ENTER_AGAIN)))
    try:
        if isinstance(destination := submitted.get("destination"), dict):
            fields["destination"] = destination_fields.restored(destination, stored)
    except InvalidDestination as error:
        raise invalid({"destination": str(error)}) from None
    return fields


def _restore_value(field: str, submitted: Any, shown: Any, stored: Any) -> Any:
    """Return the value to save for a field that the API shows with its credentials masked.

    `shown` is the masked form of `stored`. If the client submitted `shown` unchanged, return
    `stored`; otherwise return `submitted`. A JSON object is compared key by key. A changed value
    that still contains the mask `***` raises a 422.
    """
    if submitted == shown:
        return stored if shown is not None else submitted
    if isinstance(submitted, dict):
        pairs = shown.items() if isinstance(shown, dict) else ()
        known = {key.lower(): (value, stored[key]) for key, value in pairs}
        return {
            key: _restore_value(field, value, *known.get(key.lower(), (None, None)))
            for key, value in submitted.items()
        }
    if any(isinstance(value, str) and has_mask(value) for value in as_list(submitted)):
        raise invalid({field: f"Give the whole value in place of {MASK}."})
    return submitted


def _masked_credentials(settings: Settings, endpoint: EndpointRecord) -> dict[str, Any]:
    """Return the endpoint's fields that can hold credentials, masked as the API shows them."""
    if endpoint.is_unreadable:  # The fields cannot be decrypted.
        return dict.fromkeys(["headers", "oauth2", "client_cert", "destination"]) | {"url": MASK}
    client = dict(endpoint.oauth2 or {})
    if client:
        client |= {"token_url": without_query(masked(client["token_url"])), "client_secret": MASK}
    if "params" in client:
        client["params"] = {
            name: value if name in COMMON_PARAMS else MASK
            for name, value in client["params"].items()
        }
    url = url_without_credentials(settings, endpoint) if endpoint.url else None
    return {
        "url": f"{endpoint.origin}/{MASK}" if url and _lacks_credentials(endpoint) else url,
        "headers": dict.fromkeys(endpoint.headers, MASK),
        "oauth2": client or None,
        "client_cert": MASK if endpoint.client_cert else None,
        "destination": destination_fields.masked(endpoint) or None,
    }


def _lacks_credentials(endpoint: EndpointRecord) -> bool:
    """Return whether the endpoint's record has no usable credentials.

    Either they were removed because the caller may not see them, or they cannot be decrypted.
    """
    return endpoint.is_unreadable or not endpoint.secret
