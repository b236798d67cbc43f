"""Finds the endpoints, across all tenants, that staff should look at."""

from collections.abc import Iterator

from ...base.encoding import is_endpoint_id
from ...base.text import name_list
from ...errors import WebhookBatchError
from ..context import HubContext
from ..store.endpoints import Selection
from . import health

#: For each state that the database can filter by, the store's name for that filter.
_SELECTIONS: dict[str, Selection] = {
    "failing": "failing",
    "disabled": "disabled",
    "suspended": "suspended",
    "paused": "paused",
    "gone": "gone",
    "unverified": "unverified",
    "aside": "set_aside",
}


def app_ids_in_state(hub: HubContext, state: str) -> set[str]:
    """Return the app ids of the endpoints in the database whose health is in the given state.

    `state` may also be "aside", which selects the endpoints that have dead letters. Redis is read
    only where the database cannot tell an endpoint's state. Thousands of endpoints may be failing,
    and reading Redis for each would be slow.
    """
    store, inspection = hub.store, hub.runtime.inspection
    app_ids = set(store.app_ids(_SELECTIONS[state])) if state in _SELECTIONS else set()
    if state == "failing":
        app_ids.update(set(malformed_app_ids(hub)).difference(store.app_ids("held")))
    if state in _SELECTIONS and state != "aside":
        return app_ids
    try:
        in_redis = set(filter(is_endpoint_id, inspection.active_apps()))
        if state == "aside":
            return app_ids.union(inspection.with_dead_letters(list(in_redis)))
    except WebhookBatchError:
        return app_ids
    decided = {*store.app_ids("held"), *store.app_ids("failing")}
    undecided = ({*in_redis, *store.app_ids("troubled")} - decided).union(store.app_ids("polling"))
    if state == "healthy":
        app_ids = set(filter(is_endpoint_id, store.app_ids("all"))) - decided - undecided
    endpoints = store.endpoints(undecided)
    pairs = zip(endpoints, health.assess(hub, endpoints, staff=True), strict=True)
    return app_ids.union(
        endpoint.app_id for endpoint, endpoint_health in pairs if endpoint_health.state == state
    )


def malformed_app_ids(hub: HubContext) -> list[str]:
    """Return the stored app ids that are not "ep_" and 32 hex digits.

    Only a write that bypassed validation can have stored such an id.
    """
    return [app_id for app_id in hub.store.app_ids("all") if not is_endpoint_id(app_id)]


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
    if app_ids := malformed_app_ids(hub):
        message = f"Nothing is sent to endpoints with a malformed app id: {name_list(app_ids)}."
        yield message, "Save each with a new `app_id`: ep_ and 32 hex digits. It keeps its events."
    unknown = hub.store.outside_formats(hub.settings.all_formats.keys())
    for name in sorted(set(unknown.values())):
        app_ids = [app_id for app_id, format_name in unknown.items() if format_name == name]
        message = f"The format {name!r} is not configured, so events wait for {name_list(app_ids)}."
        yield message, "Add it to webhook_batch_formats, or change those endpoints' format."
