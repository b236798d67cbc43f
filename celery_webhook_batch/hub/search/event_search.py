"""Turns the filters that a caller passes to `history.events` into a search of the event log."""

import enum
from collections.abc import Mapping
from datetime import date, datetime, timezone
from typing import Any, Protocol, get_args

from dateutil.parser import isoparse

from ...base.text import printable
from ...config import parsing
from ...errors import InvalidEvent
from ..context import HubContext
from ..endpoints.validation import clean_argument, tenant_argument
from ..records import LoggedEvent, State
from ..store.sql import Sql
from . import search_terms
from .search_terms import EventSearch, Query

_QUERIES = {
    "text": search_terms.text_query,
    "words": search_terms.words_query,
    "data": search_terms.data_query,
}
_EXACT_FILTERS = ("event_type", "endpoint", "state")
#: For these filters, `None` means that there is no bound.
_BOUNDS = ("since", "until", "before")


class NotGiven(enum.Enum):
    """Marks a search filter that the caller left out.

    `None` cannot serve as this marker. If it did, a variable that is `None` by mistake would turn
    the filter off and match every event. That is dangerous, because callers pass search results to
    `erase`.
    """

    NOT_GIVEN = enum.auto()

    def __repr__(self) -> str:
        return self.name


NOT_GIVEN = NotGiven.NOT_GIVEN
#: A time, a date or ISO 8601 text.
Time = datetime | date | str


class HasAppId(Protocol):
    @property
    def app_id(self) -> str: ...


class HasEventId(Protocol):
    @property
    def event_id(self) -> str: ...


def build_search(filters: Mapping[str, Any], *, sees_all: bool = True) -> EventSearch:
    """Build the search for the keyword arguments of `history.events`.

    A blank filter matches nothing, because the caller may go on to erase the result. Pass
    `sees_all=False` for a customer, to hide deliveries to endpoints that get all tenants' events.
    """
    filters = {name: value for name, value in filters.items() if value is not NOT_GIVEN}
    tenant = tenant_argument(filters["tenant"]) if "tenant" in filters else None
    exact = {
        name: printable(str(getattr(filters[name], "app_id", filters[name]) or "").strip())
        for name in _EXACT_FILTERS
        if name in filters
    }
    if exact.get("state") and exact["state"] not in get_args(State):
        raise InvalidEvent(f"state must be one of {', '.join(get_args(State))}.")
    is_blank = any(filters.get(name, "") is None for name in _QUERIES) or any(
        not str(filters.get(name)).strip() for name in _BOUNDS
    )
    if is_blank or not all(exact.values()):
        return EventSearch([Query()], tenant)
    before = filters.get("before")
    return EventSearch(
        [as_query(filters[name]) for name, as_query in _QUERIES.items() if name in filters],
        tenant,
        exact.get("event_type"),
        exact.get("endpoint"),
        exact.get("state"),
        filters.get("since"),
        filters.get("until"),
        printable(str(getattr(before, "event_id", before)).strip()) if before else None,
        sees_all,
    )


def parse_search(
    hub: HubContext, filters: Mapping[str, Any], *, sees_all: bool = True
) -> EventSearch:
    """Build a search as `build_search` does, with `since` and `until` parsed into times."""
    times = {
        name: parse_time(hub, name, filters[name])
        for name in ("since", "until")
        if not parsing.is_blank(filters.get(name))
    }
    return build_search({**filters, **times}, sees_all=sees_all)


def parse_limit(limit: object) -> int | None:
    """Return the most events that a search may return, or `None` if there is no limit."""
    return None if limit is None else clean_argument("limit", parsing.whole(0, 10**9), limit)


def reads_content(search: EventSearch) -> bool:
    """Return whether a search may have to read many events to find a few.

    That is true of a search in the events' text, and of a search for the first characters of an id.
    It is false if the search only lists events, looks up a whole id, or has a blank filter.
    """
    queries = search.queries
    return bool(queries) and all(
        query.phrases or query.parts or query.choices or query.event_id_prefix for query in queries
    )


def events(hub: HubContext, filters: Mapping[str, Any], limit: object) -> list[LoggedEvent]:
    """Return the events that match the filters of `history.events`, newest first."""
    return hub.store.find_events(parse_search(hub, filters), parse_limit(limit))


def request_condition(hub: HubContext, text: object, tenant: object) -> Sql:
    """Return the SQL condition that selects the recorded requests which match a search text.

    `text` can be an event id, a webhook id, an app id, a tenant's name, or words to find in the
    request. With `tenant`, only requests to that tenant's endpoints match.
    """
    owner = None if tenant is None else tenant_argument(tenant)
    name = printable(str(text).strip())
    return hub.store.request_condition(search_terms.words_query(text), name, owner)


def parse_time(hub: HubContext, name: str, value: object) -> datetime:
    """Parse a time, a date or ISO 8601 text into the kind of `datetime` that the database holds.

    A value with no time zone is taken as UTC. The exception is a naive `datetime` in a Django
    project with `USE_TZ = False`, which is taken as local time. Raises `InvalidEvent`, whose
    message starts with `name`.
    """
    try:
        parsed = isoparse(value.isoformat() if isinstance(value, date) else str(value).strip())
    except (ValueError, OverflowError):
        parsed = datetime.min
    if not 1970 <= parsed.year <= 9000:
        raise InvalidEvent(
            f"{name} must be a time from 1970 on, such as 2026-12-31 or 2026-12-31T09:30Z."
        )
    aware = parsed if parsed.tzinfo else parsed.replace(tzinfo=timezone.utc)
    if hub.store.now().tzinfo:
        return aware
    return (parsed if isinstance(value, datetime) else aware).astimezone().replace(tzinfo=None)
