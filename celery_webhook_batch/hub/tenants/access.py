"""`Access` and `Staff`, which say who is acting and what that person may do."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...base.encoding import AppId
from ...base.text import printable
from ...config import catalogue, parsing
from ...errors import InvalidEvent
from ..endpoints.validation import clean_argument, tenant_argument

#: The width of the audit log's column for the actor.
_LONGEST_ACTOR = 255
#: Each pattern adds a condition to every search of the events.
_MOST_PATTERNS = 200


@dataclass(frozen=True, init=False)
class Access:
    """A person's access to one tenant's webhooks.

    `actor` names the person in the audit log. With `read_only`, the person can change nothing, and
    cannot read credentials.

    `event_types` is a list of types, or of patterns such as "order.*". If it is given, the person
    can only read the catalogue and the events of those types. With an empty list, the person can
    read no event. Raises `InvalidEvent` for a bad argument.
    """

    tenant: str
    actor: str | None
    read_only: bool
    event_types: tuple[str, ...] | None

    def __init__(
        self,
        tenant: AppId,
        actor: object = None,
        read_only: bool = False,
        event_types: Iterable[str] | None = None,
    ) -> None:
        patterns = clean_argument("list of event types", clean_type_limit, event_types)
        is_read_only = clean_argument("argument read_only", parsing.boolean, read_only or False)
        vars(self).update(
            tenant=tenant_argument(tenant),
            actor=clean_actor(actor),
            read_only=is_read_only or patterns is not None,
            event_types=patterns,
        )


@dataclass(frozen=True, init=False)
class Staff:
    """A member of staff's access to the console, which covers all tenants.

    `actor` names the person in the audit log. Customers who read the log see "staff" instead of the
    name.

    Every member of staff can read all endpoints, events and requests, but not credentials. With
    `can_change`, the person can also read credentials, change endpoints, plans and suspensions, and
    send events again. With `can_erase`, the person can erase events and tenants. Raises
    `InvalidEvent` for a bad argument.
    """

    actor: str
    can_change: bool
    can_erase: bool

    def __init__(self, actor: object, can_change: bool = False, can_erase: bool = False) -> None:
        if not (name := clean_actor(actor)):
            raise InvalidEvent("The actor must name the member of staff, for the audit log.")
        vars(self).update(
            actor=name,
            can_change=clean_argument("argument can_change", parsing.boolean, can_change or False),
            can_erase=clean_argument("argument can_erase", parsing.boolean, can_erase or False),
        )


def clean_actor(actor: object) -> str | None:
    """Return an actor's name as one line that fits the audit log, or `None` if it is blank."""
    return None if parsing.is_blank(actor) else printable(str(actor).strip())[:_LONGEST_ACTOR]


def clean_type_limit(patterns: Any) -> tuple[str, ...] | None:
    """Parse the event types of an `Access` or a plan. `None` means all types."""
    if patterns is None:
        return None
    if isinstance(patterns, str):
        patterns = patterns.replace(",", " ").split()
    if not isinstance(patterns, Iterable):
        raise ValueError("must be a list")
    if len(clean := tuple(map(catalogue.clean_pattern, patterns))) > _MOST_PATTERNS:
        raise ValueError(
            f"can have at most {_MOST_PATTERNS} entries; use a pattern such as order.*"
        )
    return clean
