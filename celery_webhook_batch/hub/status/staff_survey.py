"""Finds the faults in the database, across all tenants, that `doctor` reports."""

from collections.abc import Iterator

from ...base.encoding import is_endpoint_id
from ...base.text import name_list
from ..context import HubContext


def problems(hub: HubContext) -> Iterator[tuple[str, str]]:
    """Yield a (problem, fix) pair for each fault that hinders sending to stored endpoints.

    The `doctor` command prints the pairs.
    """
    (tables, indexes), fix = hub.store.missing_parts(), hub.store.db.connector.how_to_migrate
    if tables:
        yield f"The database lacks {name_list(tables)}.", fix
        return
    if indexes:
        yield f"The database lacks the index on {name_list(indexes)}, so it is slow.", fix
    # Only a write that bypassed validation can have stored a malformed app id.
    if app_ids := [app_id for app_id in hub.store.app_ids("all") if not is_endpoint_id(app_id)]:
        message = f"Nothing is sent to endpoints with a malformed app id: {name_list(app_ids)}."
        yield message, "Save each with a new `app_id`: ep_ and 32 hex digits. It keeps its events."
    unknown = hub.store.outside_formats(hub.settings.all_formats.keys())
    for name in sorted(set(unknown.values())):
        app_ids = [app_id for app_id, format_name in unknown.items() if format_name == name]
        message = f"The format {name!r} is not configured, so events wait for {name_list(app_ids)}."
        yield message, "Add it to webhook_batch_formats, or change those endpoints' format."
