"""The endpoint form's choice of watched fields, which is stored as part of the endpoint's filter.

Ticking `status` for `order.updated` stores `{"$for_type": {"order.updated": {"changed":
["status"]}}}`. The portal shows such conditions as checkboxes, and the rest of the filter as JSON.
"""

import json
from copy import deepcopy
from typing import Any, NamedTuple

from wtforms import Form

from ...base.language import tr
from ...config.settings import Settings
from ...hub.endpoints.filters import CHANGED, FOR_TYPE, as_list, filters_by_type
from ...hub.endpoints.record import EndpointRecord
from ...hub.endpoints.validation import cleaners
from ..form_fields import Edit

#: The name of a type's group of checkboxes is this prefix and the type's name.
PREFIX = "changed-"


class SplitFilter(NamedTuple):
    """An endpoint's filter, split into the part that the form shows as checkboxes and the rest.

    The checkboxes choose which fields must have changed for an `updated` event to be sent.
    """

    #: The chosen fields, by the name of the `updated` type. A type with no choice is left out.
    chosen: dict[str, list[str]]
    rest: dict[str, Any]


def split(settings: Settings, stored: EndpointRecord | None) -> SplitFilter:
    """Split the endpoint's filter into the conditions that checkboxes can show, and the rest."""
    chosen, rest = {}, deepcopy(dict(stored.filter or {})) if stored else {}
    by_type = filters_by_type(rest)
    for name in (entry.name for entry in settings.catalogue.values() if entry.changed_fields):
        fields = as_list(by_type.get(name, {}).get(CHANGED))
        if all(isinstance(field, str) for field in fields):
            chosen[name] = list(dict.fromkeys(fields))
            del by_type[name][CHANGED]
            if not by_type[name]:
                del by_type[name]
    if chosen and not by_type:
        del rest[FOR_TYPE]
    return SplitFilter(chosen, rest)


def submitted_names(form: Form) -> list[str]:
    """Return the names of the checkbox groups that were on the page which the browser submitted.

    A browser sends nothing for a group in which no box is ticked, so the form's `shown` field lists
    the groups. A group can also be absent because the page was opened before the application began
    to watch that model. The stored choice for such a group must not be cleared.
    """
    shown = form["shown"].data or ""
    groups = (field for field in form if field.name.startswith(PREFIX))
    return [group.name for group in groups if group.raw_data or json.dumps(group.name) in shown]


def merge_into_filter(settings: Settings, stored: EndpointRecord | None, edit: Edit) -> None:
    """Combine the form's field checkboxes and its filter JSON into `edit.changes["filter"]`.

    If neither was edited, the stored filter is left as it is. If both choose fields for the same
    event type, add an error to `edit.problems`.
    """
    groups = [name for name in edit.changes if name.startswith(PREFIX)]
    edited = {name.removeprefix(PREFIX): edit.changes.pop(name) for name in groups}
    if not (edited or "filter" in edit.changes):
        return
    chosen, whole = split(settings, stored)
    if "filter" in edit.changes:
        try:
            whole = cleaners(settings)["filter"](edit.changes["filter"]) or {}
        except ValueError:
            return  # Validating the changes reports the error.
    for name, fields in (chosen | edited).items():
        if not fields:
            continue
        by_type = whole.setdefault(FOR_TYPE, {})
        if not isinstance(by_type, dict) or CHANGED in by_type.setdefault(name, {}):
            edit.problems["filter"] = tr(
                "Choose the fields of {event_type} either with the checkboxes or in the filter, "
                "not in both.",
                event_type=name,
            )
            return
        by_type[name][CHANGED] = list(dict.fromkeys(fields))
    edit.changes["filter"] = whole or None
