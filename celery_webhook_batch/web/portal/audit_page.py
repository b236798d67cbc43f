"""The portal's page with the tenant's audit log."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from ...base.language import number, tr, tr_count
from ...config import parsing
from ...hub.endpoints.record import CREDENTIALS
from ...hub.tenants.audit import HIDDEN
from ...hub.tenants.records import AuditEntry
from ..http_messages import WebResponse
from .audit_wording import ACTIONS, ACTORS, FIELDS
from .paging import PAGE_SIZE
from .plan_limits import KINDS
from .visit import Visit
from .wording import names_of, shortened

_LONGEST_VALUE = 2000
#: The fields whose values are names that have words of their own.
_VALUE_WORDS = {
    "kind": KINDS,
    "kinds": KINDS,
    "paused_by": ACTORS,
    "disabled_by": ACTORS,
    "field": FIELDS,
}
#: The fields whose changes only repeat the entry's title, by action.
_IMPLIED = {
    "create": ("enabled",),
    "enable": ("enabled", "disabled_by"),
    "disable": ("enabled", "disabled_by"),
    "pause": ("paused_by",),
    "resume": ("paused_by", "gone_at"),
    "gone": ("gone_at",),
    "verify": ("is_unverified",),
}


def show(visit: Visit) -> WebResponse:
    """Show a page of entries, starting below the entry in the query parameter `before`, if any."""
    before = None
    with suppress(ValueError):
        before = parsing.whole(1, 2**53)(visit.page_request.query.last("before"))
    entries = visit.service.audit(PAGE_SIZE + 1, before=before)
    names = names_of(visit, visit.service.endpoints())
    return visit.render(
        "audit",
        section="audit",
        retention=tr_count(
            "Entries are kept for {count} day.",
            "Entries are kept for {count} days.",
            visit.settings.audit_days,
        ),
        entries=[_entry_row(visit, entry, names) for entry in entries[:PAGE_SIZE]],
        newest=before and visit.url("audit"),
        older=entries[PAGE_SIZE:] and visit.url("audit", before=str(entries[PAGE_SIZE - 1].id)),
    )


def _entry_row(visit: Visit, entry: AuditEntry, names: Mapping[str, str]) -> dict[str, Any]:
    """Return the template's context for one entry of the audit log.

    `names` maps the app id of each endpoint that still exists to its display name.
    """
    app_id = entry.app_id
    return {
        "title": _worded(ACTIONS, entry.action),
        "actor": _worded(ACTORS, entry.actor),
        "time": visit.format_time(entry.at),
        "endpoint": app_id and (names.get(app_id) or tr("{app_id} (deleted)", app_id=app_id)),
        "url": app_id in names and visit.url("endpoint", app_id=app_id),
        "changes": [
            _change_row(visit, entry.action, name, old, new)
            for name, (old, new) in entry.changes.items()
            if name not in _IMPLIED.get(entry.action, ()) or (entry.action == "create" and not new)
        ],
    }


def _change_row(visit: Visit, action: str, name: str, old: Any, new: Any) -> dict[str, str]:
    """Return the row for one changed field: its label, and its old and new values as text.

    The row's `old` is "" if there is only one value to show, as for a new or a deleted endpoint.
    """
    row = {"label": _worded(FIELDS, name), "old": ""}
    if name in (*CREDENTIALS, "ca_cert") and HIDDEN in (old, new):
        if old and new:
            return row | {"new": tr("Changed (the value is not recorded)")}
        return row | {"new": tr("Set (the value is not recorded)") if new else tr("Removed")}
    old_text, new_text = (_value_text(visit, action, name, value) for value in (old, new))
    if action in ("delete", "unsuspend"):
        return row | {"new": old_text}
    has_old = old is not None or action in ("update", "set_plan")
    return row | {"old": old_text if has_old else "", "new": new_text}


def _value_text(visit: Visit, action: str, name: str, value: Any) -> str:
    """Return a recorded value as text for a person. The text is never empty."""
    if value is None and action == "set_plan":
        return tr("Default")
    if name == "event_types" and not value and action not in ("set_plan", "portal_link"):
        return tr("All")
    if value in (None, "", [], {}):
        return tr("None")
    if isinstance(value, bool):
        return tr("Yes") if value else tr("No")
    if isinstance(value, int | float):
        return number(value)
    if name in ("since", "until", "gone_at"):
        with suppress(TypeError, ValueError, OverflowError):
            return visit.format_time(datetime.fromisoformat(value))
    text = ", ".join(
        _worded(_VALUE_WORDS.get(name, {}), part)
        if isinstance(part, str)
        else json.dumps(part, ensure_ascii=False)
        for part in (value if isinstance(value, list) else [value])
    )
    return shortened(text, _LONGEST_VALUE)


def _worded(words: Mapping[str, str], name: str) -> str:
    """Return the translation of `words[name]`, or `name` itself if `words` has no such key."""
    return tr(words[name]) if name in words else name
