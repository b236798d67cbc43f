"""Converts an endpoint's `destination` to the values of a form and back, with its key masked."""

import json
from collections.abc import Mapping
from typing import Any

from ..base.language import tr
from ..config.settings import Settings
from ..destinations import KINDS, InvalidDestination
from ..hub.endpoints import destinations
from ..hub.endpoints.record import EndpointRecord

MASK = "***"
_SECRET = "secret_access_key"


def masked(stored: EndpointRecord | None) -> dict[str, str]:
    """Return the endpoint's destination with `***` for its secret key, or `{}` if it has none."""
    destination = stored and stored.as_destination()
    values = destination.values if destination else {}
    return values | {_SECRET: MASK} if _SECRET in values else values


def restored(typed: Mapping[str, Any], stored: EndpointRecord | None) -> dict[str, Any]:
    """Return a submitted destination, with the stored secret key if the mask was left in place.

    The stored key serves only the destination for which it was entered. Staff may have entered a
    key that can write to more than its customer should reach. Raises `InvalidDestination`.
    """
    destination, secret = stored and stored.as_destination(), str(typed.get(_SECRET) or "").strip()
    if secret == MASK and destination and destination[_SECRET]:
        given = {name: text for name, value in typed.items() if (text := str(value or "").strip())}
        if given != masked(stored):
            raise InvalidDestination({_SECRET: tr("Enter the secret key again for this change.")})
        return dict(destination.values)
    if MASK in secret:
        raise InvalidDestination({_SECRET: tr("Give the whole value in place of ***.")})
    return dict(typed)


def parse_json(typed: str, stored: EndpointRecord | None) -> dict[str, Any] | None:
    """Parse the admin's field, which has the whole destination as JSON. Raises `ValueError`."""
    try:
        values = dict(json.loads(typed or "{}"))
    except (ValueError, TypeError, RecursionError):
        raise ValueError("The destination must be a JSON object.") from None
    return restored(values, stored) or None


def merge(
    settings: Settings,
    kind: str,
    stored: EndpointRecord | None,
    changes: dict[str, Any],
    problems: dict[str, str],
) -> None:
    """Replace the portal's separate fields in `changes` with one `destination`, or add problems."""
    names = KINDS[kind].all_fields().keys()
    typed = {name: changes.pop(name) for name in names if name in changes}
    if (stored and not typed) or problems.keys() & names:
        return
    try:
        values = restored(masked(stored) | typed, stored)
        changes["destination"] = destinations.parse(settings, kind, values).values
    except InvalidDestination as error:
        problems |= error.problems
