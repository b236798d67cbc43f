"""`Access`, which says who is acting for a tenant and what that person may do."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...base.encoding import AppId
from ...base.text import printable
from ...config import catalogue, parsing
from ..endpoints.validation import clean_argument, tenant_argument

#: The width of the audit log's column for the actor.
_LONGEST_ACTOR = 255
#: Each pattern adds a condition to every search of the events.
_MOST_PATTERNS = 200


@dataclass(frozen=True, init=False)
class Access:
    """A person's access to one tenant's webhooks.

    `actor` names the person in the audit log. With `read_only`, the person can change nothing and
    read no credential. With `event_types`, a list of types or of patterns such as "order.*", the
    access is read-only too, and reaches only the catalogue and the events of those types. An empty
    list reaches no event. Raises `InvalidEvent` for a bad argument.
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
