"""The public functions of `history` that are the same for Django and for SQLAlchemy."""

from collections.abc import Iterable

from ...base.encoding import AppId
from ..core import current_hub
from ..erasure import tenant_erasure, text_erasure
from ..erasure.findings import Erased
from ..erasure.tenant_erasure import TenantErasure
from ..search.event_search import Time
from ..tenants.records import Usage
from ..tenants.usage import read as read_usage


def erase_text(
    text: AppId,
    *,
    tenant: AppId | None = None,
    app_ids: Iterable[AppId] = (),
    dry_run: bool = False,
) -> Erased:
    """Erase every event that contains `text`, and report what was erased.

    `text` must appear as consecutive whole words. By default, all events are searched, whether they
    came from `publish` or from `buffer_event`.

    With `tenant`, the search covers that tenant's published events, and the `buffer_event` events
    for its endpoints and for the endpoints in `app_ids`. With only `app_ids`, it covers all
    published events, and the `buffer_event` events for the listed endpoints and for every endpoint
    in the database. With `dry_run`, nothing is erased.
    """
    return text_erasure.erase_text(current_hub(), text, tenant, app_ids, dry_run)


def erase_tenant(tenant: AppId) -> TenantErasure:
    """Erase the tenant's endpoints, events, history, audit log, usage and plan. There is no undo.

    As soon as the call's transaction commits, the tenant's endpoints are gone and its portal links
    stop working. Workers erase the rest, and the result says how far they have got.
    """
    return tenant_erasure.erase_tenant(current_hub(), tenant)


def erasure_progress(tenant: AppId) -> TenantErasure | None:
    """Return how far `erase_tenant` has got, or `None` if the tenant is not being erased."""
    return tenant_erasure.progress(current_hub(), tenant)


def usage(since: Time, until: Time | None = None) -> list[Usage]:
    """Return every tenant's usage for each day of the period, ordered by tenant and then by day.

    The days are in UTC, and both `since` and `until` are included. `until` defaults to today.
    """
    with (hub := current_hub()).store.long_work():
        return read_usage(hub, None, since, until)
