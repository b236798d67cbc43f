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
SECRET = "secret_access_key"


def masked(stored: EndpointRecord | None) -> dict[str, str]:
    """Return the endpoint's destination with `***` for its secret key, or `{}` if it has none."""
    destination = stored and stored.as_destination()
    values = destination.values if destination else {}
    return values | {SECRET: MASK} if SECRET in values else values


def restored(typed: Mapping[str, Any], stored: EndpointRecord | None) -> dict[str, Any]:
    """Return a submitted destination, with the stored secret key in place of the mask `***`.

    The stored key is restored only if no other field of the destination was changed. Otherwise
    `InvalidDestination` is raised. Staff may have entered a key with wide permissions, and the
    customer must not be able to point it at another queue or bucket.
    """
    destination, secret = stored and stored.as_destination(), str(typed.get(SECRET) or "").strip()
    if secret == MASK and destination and destination[SECRET]:
        given = {name: text for name, value in typed.items() if (text := str(value or "").strip())}
        if given != masked(stored):
            raise InvalidDestination({SECRET: tr("Enter the secret key again for this change.")})
        return dict(destination.values)
    if MASK in secret:
        raise InvalidDestination({SECRET: tr("Give the whole value in place of ***.")})
    return dict(typed)


def parse_json(typed: str, stored: EndpointRecord | None) -> dict[str, Any] | None:
    """Parse a destination that was typed as JSON into Django's admin. Raises `ValueError`."""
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
    """Combine the form's separate destination fields in `changes` into `changes["destination"]`.

    If they are not valid, add their errors to `problems` instead.
    """
    names = KINDS[kind].all_fields().keys()
    typed = {name: changes.pop(name) for name in names if name in changes}
    if (stored and not typed) or problems.keys() & names:
        return
    try:
        values = restored(masked(stored) | typed, stored)
        changes["destination"] = destinations.parse(settings, kind, values).values
    except InvalidDestination as error:
        problems |= error.problems
