"""Sets a tenant's plan and suspension, and checks a customer's endpoints against the plan."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ...base.language import tr, tr_count
from ...base.text import printable
from ...config import catalogue, parsing
from ...config.settings import PARSERS, Settings
from ...errors import InvalidEvent, WrongState
from ..context import HubContext
from ..endpoints import changes as endpoint_changes
from ..endpoints import validation
from ..endpoints.record import EndpointRecord
from ..errors import InvalidEndpoint
from . import audit
from .access import clean_type_limit
from .records import Plan, Standing

_LONGEST_REASON = 1000
#: A refusal lists at most this many of the plan's event types.
_TYPES_NAMED = 20


def endpoint_limit_text(count: int) -> str:
    """Return the translated sentence that tells a customer how many endpoints they may have."""
    return tr_count(
        "You can have at most {count} endpoint.", "You can have at most {count} endpoints.", count
    )


def clean_plan(settings: Settings, limits: Mapping[str, Any]) -> Plan:
    """Validate the arguments of `set_plan`, and raise `InvalidEvent` for a bad one."""
    cleaners: dict[str, Callable[[Any], Any]] = {
        "most_endpoints": parsing.whole(0, 1_000_000),
        "history_days": PARSERS["history_days"],
        "rate_limit": _clean_rate,
        "event_types": lambda types: validation.clean_patterns(settings, clean_type_limit(types)),
        "kinds": _clean_kinds,
    }
    return Plan(
        **{
            name: validation.clean_argument(f"plan's {name}", cleaners[name], value)
            for name, value in limits.items()
            if not parsing.is_blank(value)
        }
    )


def change_limits(hub: HubContext, tenant: str, limits: Mapping[str, Any]) -> Plan:
    """Set the named limits of the tenant's plan, keep its others, and return the new plan.

    Raises `InvalidEvent` for a bad value. The limits that are kept are not validated again, since
    they may name an event type that has since been removed from the catalogue.
    """
    given = clean_plan(hub.settings, limits)
    with hub.store.atomic():
        endpoints, old = _lock(hub, tenant)
        plan = old.plan._replace(**{name: getattr(given, name) for name in limits})
        _save(hub, tenant, endpoints, old, old._replace(plan=plan))
        pairs = zip(Plan._fields, zip(old.plan, plan, strict=True), strict=True)
        if changes := {name: pair for name, pair in pairs if pair[0] != pair[1]}:
            audit.record(hub, tenant, "set_plan", changes)
    return plan


def suspend(hub: HubContext, tenant: str, reason: object) -> None:
    """Suspend the tenant. If it is suspended already, only the reason changes."""
    text = "" if reason is None else printable(" ".join(str(reason).split()))
    if not 0 < len(text) <= _LONGEST_REASON:
        raise InvalidEvent(
            f"The reason must be a text of 1 to {_LONGEST_REASON:,} characters for the customer."
        )
    with hub.store.atomic():
        endpoints, old = _lock(hub, tenant)
        new = Standing(old.plan, old.suspended_at or hub.store.now(), text)
        _save(hub, tenant, endpoints, old, new)
        if text != old.suspension_reason:
            audit.record(hub, tenant, "suspend", {"reason": (old.suspension_reason, text)})


def unsuspend(hub: HubContext, tenant: str) -> None:
    with hub.store.atomic():
        endpoints, old = _lock(hub, tenant)
        if not old.suspended_at:
            raise WrongState(f"The tenant {tenant!r} is not suspended.")
        _save(hub, tenant, endpoints, old, Standing(old.plan))
        audit.record(hub, tenant, "unsuspend", {"reason": (old.suspension_reason, None)})


def has_kind(plan: Plan, kind: str | None) -> bool:
    """Return whether the plan lets the customer add endpoints of this kind."""
    return plan.kinds is None or kind in plan.kinds


def count_own(endpoints: Sequence[EndpointRecord]) -> int:
    """Count the endpoints that count toward `most_endpoints`: all that are not `staff_owned`."""
    return sum(not endpoint.staff_owned for endpoint in endpoints)


def touches(plan: Plan, pattern: str) -> bool:
    """Return whether the plan includes any event type that the name or pattern covers."""
    types = plan.event_types
    return types is None or any(catalogue.overlap(pattern, included) for included in types)


def check_endpoint(plan: Plan, old: EndpointRecord | None, new: EndpointRecord) -> None:
    """Raise `InvalidEndpoint` if a customer's new or changed endpoint asks for more than the plan.

    Only the values that change are checked. An endpoint that exceeds the plan because the plan was
    later downgraded can therefore still be edited.
    """
    if problems := dict(_problems(plan, old, new)):
        raise InvalidEndpoint(problems)


def outside_plan_text(plan: Plan, event_type: str) -> str:
    """Return a translated message that the plan excludes this type, listing the included types."""
    if not (types := plan.event_types):
        return tr("Your plan includes no event types.")
    return tr(
        "Your plan does not include {event_type}. It includes: {included}.",
        event_type=event_type,
        included=", ".join([*types[:_TYPES_NAMED], *["…"] * (len(types) > _TYPES_NAMED)]),
    )


def _problems(
    plan: Plan, old: EndpointRecord | None, new: EndpointRecord
) -> Iterator[tuple[str, str]]:
    if not old and not has_kind(plan, new.kind):
        text = tr("Your plan does not include endpoints of the kind {kind}.", kind=new.kind)
        yield "kind", text
    for pattern in new.event_types:
        is_kept = old and pattern in old.event_types
        if not (is_kept or touches(plan, pattern)):
            yield "event_types", outside_plan_text(plan, pattern)
    rate, most = new.rate_limit, plan.rate_limit
    is_new_rate = not old or old.rate_limit != rate
    if is_new_rate and rate and most and not 0 < parsing.rate(rate) <= parsing.rate(most):
        yield "rate_limit", tr("Your plan allows a rate limit of at most {most}.", most=most)


def _lock(hub: HubContext, tenant: str) -> tuple[list[EndpointRecord], Standing]:
    """Lock the tenant's endpoints and then the tenant's row, and return both.

    A transaction that changes an endpoint and then its tenant takes its locks in the same order, so
    the two cannot deadlock.
    """
    return hub.store.lock_for_adding(tenant), hub.store.lock_standing(tenant)


def _save(
    hub: HubContext, tenant: str, endpoints: list[EndpointRecord], old: Standing, new: Standing
) -> None:
    """Store the tenant's new standing, and apply it to the endpoints that `_lock` returned."""
    hub.store.save_standing(tenant, new)
    endpoint_changes.apply_standing(hub, endpoints, old, new)


def _clean_rate(value: object) -> str:
    """Return a rate as a text with its unit, such as "5/s"."""
    text = "".join(str(value).lower().split())
    if not parsing.rate(text) or len(text) > validation.LONGEST["rate_limit"] - len("/s"):
        raise ValueError('must be a rate above 0, such as "5/s"; pass None to follow the settings')
    return text if "/" in text else f"{text}/s"


def _clean_kinds(kinds: object) -> list[str]:
    if isinstance(kinds, str):
        kinds = kinds.replace(",", " ").split()
    if not isinstance(kinds, list | tuple | set):
        raise ValueError('must be a list, such as ["push"]')
    return sorted(set(map(validation.clean_kind, kinds)))
