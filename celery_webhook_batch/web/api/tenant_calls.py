"""The API's handlers for the tenant as a whole: its plan, its usage and its audit log."""

import re
from datetime import date, timedelta, timezone
from typing import Any

from ...errors import InvalidEvent
from ...hub.tenants.plans import has_kind
from ...hub.tenants.records import AuditEntry
from .calls import ApiCall, bad_cursor, iso
from .problems import invalid

#: How many days the usage covers, if the caller gives no `since`.
USUAL_DAYS = 30
_FIRST_DAY = date(1970, 1, 1)
_COUNTS = ("delivered", "bytes", "attempts")


def plan(call: ApiCall) -> Any:
    standing = call.service.standing()
    return standing.plan._asdict() | {
        "suspended": standing.suspended_at is not None,
        "suspended_at": iso(standing.suspended_at),
        "suspension_reason": standing.suspension_reason,
    }


def aws_trust(call: ApiCall) -> Any:
    if not call.hub.settings.destinations:
        return {"external_id": None, "principal": None, "trust_policy": None, "kinds": []}
    trust, plan = call.service.aws_trust(), call.service.standing().plan
    kinds = [kind for kind in call.hub.settings.destinations if has_kind(plan, kind)]
    return trust._asdict() | {"trust_policy": trust.policy, "kinds": kinds}


def usage(call: ApiCall) -> Any:
    """Return the counts of each day in the period, and their totals."""
    until = (call.parse_time("until") or call.hub.store.now()).astimezone(timezone.utc).date()
    since = max(until - timedelta(days=USUAL_DAYS - 1), _FIRST_DAY)
    if start := call.parse_time("since"):
        since = start.astimezone(timezone.utc).date()
    try:
        rows = call.service.usage(since, until)
    except InvalidEvent as error:
        raise invalid({"since": str(error)}) from None
    return {
        "since": since.isoformat(),
        "until": until.isoformat(),
        **{name: sum(getattr(row, name) for row in rows) for name in _COUNTS},
        "days": [
            {"day": row.day.isoformat(), **{name: getattr(row, name) for name in _COUNTS}}
            for row in rows
        ],
    }


def audit_log(call: ApiCall) -> Any:
    if not re.fullmatch(r"[0-9]{0,15}", cursor := call.values.get("cursor", "")):
        raise bad_cursor()
    entries = call.service.audit(call.values["limit"] + 1, before=int(cursor) if cursor else None)
    return call.paginate(
        entries, lambda entry: str(entry.id), lambda page: list(map(_entry_json, page))
    )


def _entry_json(entry: AuditEntry) -> dict[str, Any]:
    return {
        "id": str(entry.id),
        "at": iso(entry.at),
        "actor": entry.actor,
        "action": entry.action,
        "endpoint": entry.app_id,
        "changes": {name: {"old": old, "new": new} for name, (old, new) in entry.changes.items()},
    }
