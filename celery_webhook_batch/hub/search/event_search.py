"""Turns a caller's filters into a search of the event log."""

from collections.abc import Mapping
from datetime import date, datetime, timezone
from typing import Any, get_args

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
_NAMES = ("event_type", "endpoint", "state")
#: For these, `None` is no bound.
_BOUNDS = ("since", "until", "before")
_FILTERS = {*_QUERIES, *_NAMES, *_BOUNDS, "tenant"}


def search_of(filters: Mapping[str, Any], *, sees_all: bool = True) -> EventSearch:
    """A filter that is given blank matches nothing, since the result may be erased."""
    if unknown := filters.keys() - _FILTERS:
        raise TypeError(f"There is no filter {min(unknown)!r}. Use {', '.join(sorted(_FILTERS))}.")
    tenant = tenant_argument(filters["tenant"]) if "tenant" in filters else None
    names = {
        name: printable(str(getattr(filters[name], "app_id", filters[name]) or "").strip())
        for name in _NAMES
        if name in filters
    }
    if names.get("state") and names["state"] not in get_args(State):
        raise InvalidEvent(f"state must be one of {', '.join(get_args(State))}.")
    is_blank = any(filters.get(name, "") is None for name in _QUERIES) or any(
        not str(filters.get(name)).strip() for name in _BOUNDS
    )
    if is_blank or not all(names.values()):
        return EventSearch([Query()], tenant)
    before = filters.get("before")
    return EventSearch(
        [as_query(filters[name]) for name, as_query in _QUERIES.items() if name in filters],
        tenant,
        names.get("event_type"),
        names.get("endpoint"),
        names.get("state"),
        filters.get("since"),
        filters.get("until"),
        printable(str(getattr(before, "event_id", before)).strip()) if before else None,
        sees_all,
    )


def events(
    hub: HubContext,
    filters: Mapping[str, Any],
    limit: object,
    length: int | None = None,
    *,
    sees_all: bool = True,
) -> list[LoggedEvent]:
    """As records, newest first."""
    times = {
        name: moment(hub, name, filters[name])
        for name in ("since", "until")
        if not parsing.is_blank(filters.get(name))
    }
    search = search_of({**filters, **times}, sees_all=sees_all)
    most = None if limit is None else clean_argument("limit", parsing.whole(0, 10**9), limit)
    return hub.store.find_events(search, most, length)


def request_condition(hub: HubContext, text: object, tenant: object) -> Sql:
    """Return the store's condition for a search of the requests."""
    owner = None if tenant is None else tenant_argument(tenant)
    name = printable(str(text).strip())
    return hub.store.request_condition(search_terms.words_query(text), name, owner)


def moment(hub: HubContext, name: str, value: object) -> datetime:
    """A time, a date or ISO 8601 text, as the store has times.

    One with no zone is in UTC, except a `datetime` for a store whose own times are local.
    """
    try:
        given = isoparse(value.isoformat() if isinstance(value, date) else str(value).strip())
    except (ValueError, OverflowError):
        given = datetime.min
    if not 1970 <= given.year <= 9000:
        raise InvalidEvent(
            f"{name} must be a time from 1970 on, such as 2026-12-31 or 2026-12-31T09:30Z."
        )
    aware = given if given.tzinfo else given.replace(tzinfo=timezone.utc)
    if hub.store.now().tzinfo:
        return aware
    return (given if isinstance(value, datetime) else aware).astimezone().replace(tzinfo=None)
