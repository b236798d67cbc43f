"""Records and compares the options of an event type that decide which events a receiver gets.

Those are `keep_latest`, `expires_after`, and the fields whose changes publish an `updated` event.
"""

from collections.abc import Iterator
from typing import Any

from ..catalogue import EventType

#: The values of `keep_latest`, `expires_after` and `changed_fields`, where a type has them.
Rules = dict[str, Any]


def rules_of(event_type: EventType) -> Rules:
    rules = {
        "keep_latest": event_type.keep_latest,
        "expires_after": event_type.expires_after and float(event_type.expires_after),
        "changed_fields": sorted(event_type.changed_fields),
    }
    return {key: value for key, value in rules.items() if value}


def is_valid(rules: object) -> bool:
    """Return whether a value from a contract file has the form that `rules_of` returns."""
    return (
        isinstance(rules, dict)
        and isinstance(rules.get("keep_latest", False), bool)
        and type(rules.get("expires_after", 0)) in (int, float)
        and isinstance(fields := rules.get("changed_fields", []), list)
        and all(isinstance(field, str) for field in fields)
    )


def breaking_changes(old: Rules, new: Rules) -> Iterator[str]:
    """Yield a message for each change that could keep a receiver from getting some events.

    Examples are turning `keep_latest` on, and shortening `expires_after`.
    """
    if new.get("keep_latest") and not old.get("keep_latest"):
        yield "keep_latest was turned on, so a receiver may no longer get every event"
    before, after = old.get("expires_after"), new.get("expires_after")
    if after and not before:
        yield "expires_after was set, so a receiver may no longer get every event"
    elif after and after < before:
        yield f"expires_after was shortened from {before:.12g} to {after:.12g} seconds"
    for field in old.get("changed_fields", ()):
        if field not in new.get("changed_fields", ()):
            yield f"the field {field!r} is no longer watched"
