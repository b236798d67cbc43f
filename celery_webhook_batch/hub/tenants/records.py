"""The plain records of a tenant's plan, suspension, audit log and usage."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import Any, NamedTuple


class Plan(NamedTuple):
    """A tenant's limits. For a limit that is `None`, the default from the settings applies."""

    most_endpoints: int | None = None
    history_days: int | None = None
    #: The highest rate of requests to each of the tenant's endpoints, such as "5/s".
    rate_limit: str | None = None
    #: The event types, or patterns such as "order.*", that the endpoints can get.
    event_types: Sequence[str] | None = None
    #: The kinds of endpoint that the customer can add, such as "push" and "poll".
    kinds: Sequence[str] | None = None


class Standing(NamedTuple):
    """A tenant's plan, and its suspension if it is suspended."""

    plan: Plan = Plan()
    suspended_at: datetime | None = None
    #: The reason that staff gave, which the customer can read.
    suspension_reason: str | None = None


class Actor(NamedTuple):
    """Who is acting, as the audit log names them."""

    name: str
    #: What customers see in place of `name`, if that is private, as a staff member's login is.
    name_for_customers: str | None = None


class AuditEntry(NamedTuple):
    """An entry of a tenant's audit log: a change, an action or the reading of a secret."""

    #: Pass this as `before` to get the entries that are older.
    id: int
    at: datetime
    actor: str
    #: Usually the name of the method of `TenantWebhooks` that does the same, such as "pause".
    action: str
    #: The endpoint, or `None` if the entry is about the whole tenant.
    app_id: str | None
    #: Each field's old and new value. An action's arguments have `None` as their old value.
    changes: Mapping[str, tuple[Any, Any]]


class Usage(NamedTuple):
    """What was delivered to one tenant's endpoints on one day, in UTC."""

    tenant: str
    day: date
    #: The number of deliveries, and the size of their events' JSON.
    delivered: int
    bytes: int
    #: The number of requests that were tried. It can be too low after a crash.
    attempts: int
