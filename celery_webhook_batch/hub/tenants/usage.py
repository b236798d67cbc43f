"""Reports what was delivered to each tenant, by day."""

from datetime import date, timezone

from ...errors import InvalidEvent
from ..context import HubContext
from ..search.event_search import parse_time
from .records import Usage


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
