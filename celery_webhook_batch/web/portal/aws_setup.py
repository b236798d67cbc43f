"""The policies that a customer pastes into AWS, so that we may write to their destination."""

from collections.abc import Mapping
from typing import Any

from ...destinations import KINDS
from .visit import Visit
from .wording import pretty


def context(visit: Visit, kind: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the context for `_aws_setup.html`, given a destination that may be incomplete."""
    texts = {name: str(values.get(name) or "").strip() for name in KINDS[kind].all_fields()}
    destination = KINDS[kind](texts)
    if destination.resource_problems().keys() - {"region"}:
        destination = KINDS[kind]({})  # Show placeholders, and not what is not valid.
    trust = visit.service.aws_trust()
    return {
        "external_id": trust.external_id,
        "trust_policy": pretty(trust.policy),
        "permissions": pretty(destination.permissions),
    }
