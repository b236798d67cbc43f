"""Finds, among all tenants' endpoints, those that staff should look at."""

from collections.abc import Iterator

from ...base.encoding import is_endpoint_id
from ...base.text import some_of
from ...errors import WebhookBatchError
from ..context import HubContext
from ..store.endpoints import Selection
from . import health

_SELECTIONS: dict[str, Selection] = {
    "failing": "failing",
    "disabled": "disabled",
    "paused": "paused",
    "gone": "gone",
    "unverified": "unverified",
    "aside": "set_aside",
}


def in_state(hub: HubContext, wanted: str) -> set[str]:
    """The app ids of the endpoints in that state; or for "aside", of those with events set aside.

    The rows decide where they can, since thousands may be failing and Redis is asked about each.
    """
    store, inspection = hub.store, hub.runtime.inspection
    found = set(store.app_ids(_SELECTIONS[wanted])) if wanted in _SELECTIONS else set()
    if wanted == "failing":
        found.update(set(misnamed(hub)).difference(store.app_ids("held")))
    if wanted in _SELECTIONS and wanted != "aside":
        return found
    try:
        in_redis = set(filter(is_endpoint_id, inspection.active_apps()))
        if wanted == "aside":
            return found.union(inspection.with_dead_letters(list(in_redis)))
    except WebhookBatchError:
        return found
    decided = {*store.app_ids("held"), *store.app_ids("failing")}
    undecided = ({*in_redis, *store.app_ids("troubled")} - decided).union(store.app_ids("polling"))
    if wanted == "healthy":
        found = set(filter(is_endpoint_id, store.app_ids("all"))) - decided - undecided
    endpoints = store.endpoints(undecided)
    pairs = zip(endpoints, health.of(hub, endpoints, staff=True), strict=True)
    return found.union(one.app_id for one, its in pairs if its.state == wanted)


def misnamed(hub: HubContext) -> list[str]:
    """Only a write that bypassed validation can have stored these."""
    return [app_id for app_id in hub.store.app_ids("all") if not is_endpoint_id(app_id)]


def problems(hub: HubContext) -> Iterator[tuple[str, str]]:
    """For `doctor`: what keeps endpoints from being sent to, and its fix."""
    (tables, indexes), fix = hub.store.missing_parts(), hub.store.db.connector.how_to_migrate
    if tables:
        yield f"The database lacks {some_of(tables)}.", fix
        return
    if indexes:
        yield f"The database lacks the index on {some_of(indexes)}, so it is slow.", fix
    if app_ids := misnamed(hub):
        message = f"Nothing is sent to endpoints with such an app id: {some_of(app_ids)}."
        yield message, "Save each with a new `app_id`: ep_ and 32 hex digits. Its events go along."
    unknown = hub.store.outside_formats(hub.settings.all_formats.keys())
    for name in sorted(set(unknown.values())):
        app_ids = [app_id for app_id, its in unknown.items() if its == name]
        message = f"The format {name!r} is not configured, so events wait for {some_of(app_ids)}."
        yield message, "Add it to webhook_batch_formats, or give those endpoints another."
