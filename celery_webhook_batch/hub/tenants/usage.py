"""Counts attempts, and reports what was delivered to each tenant, by day.

Deliveries are counted by the store, in the transaction that marks them as delivered.
"""

import logging
from collections.abc import Mapping
from datetime import date, timezone

from ...errors import InvalidEvent
from ..context import HubContext, first_line
from ..search.event_search import parse_time
from ..store.usage import UsageRow
from .records import Usage

logger = logging.getLogger(__name__)


def count_attempts(hub: HubContext, counts: Mapping[tuple[str, int], int]) -> None:
    """Add attempts to the tenants' usage.

    `counts` maps (app id, day) to a number of attempts. The day is counted from 1970-01-01 in UTC.

    An error is raised only if it is certain that nothing was added, so that the caller can safely
    try again. A failed commit may still have taken effect. It is therefore only logged, since
    trying again could count the attempts twice.
    """
    store, is_committing = hub.store, False
    if not (tenants := store.tenants_of_endpoints({app_id for app_id, _ in counts})):
        return
    try:
        with store.atomic():
            store.add_usage(
                UsageRow(tenants[app_id], day, attempts=count)
                for (app_id, day), count in counts.items()
                if app_id in tenants
            )
            is_committing = True
    except Exception as error:
        if not is_committing:
            raise
        logger.warning("Attempts may be missing from the tenants' usage: %s", first_line(error))


def read(hub: HubContext, tenant: str | None, since: object, until: object) -> list[Usage]:
    """Return the usage of the tenant, or of all tenants, for each day on which there was any.

    The period covers whole days in UTC, from the day of `since` through the day of `until`, which
    is today by default.
    """

    def day_of(name: str, value: object) -> date:
        return parse_time(hub, name, value).astimezone(timezone.utc).date()

    first_day, last_day = day_of("since", since), day_of("until", until or hub.store.now())
    if until and first_day > last_day:
        raise InvalidEvent("The start of the period must not be after its end.")
    return hub.store.usage(tenant, first_day, last_day)
