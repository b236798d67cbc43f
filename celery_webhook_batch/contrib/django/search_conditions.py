"""Lets Django querysets filter by the search conditions that this package builds as raw SQL."""

import re
from typing import Any

from django.db.models import F, Lookup, Prefetch, QuerySet

from ...hub.search.search_terms import EventSearch
from ...hub.store.schema import TABLES
from ...hub.store.search import VISIBLE_TO_CUSTOMERS
from ...hub.store.sql import Sql
from .connector import render_sql
from .models import Delivery, WebhookEvent
from .validation import clean_time


class MeetsCondition(Lookup):
    """A queryset filter that keeps the rows which meet one of this package's raw SQL conditions."""

    prepare_rhs = False

    def __init__(self, condition: Sql) -> None:
        super().__init__(F("pk"), condition)

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        """Return the condition's SQL and parameters, rewritten to use Django's table alias."""
        table_name = self.lhs.target.model._meta.db_table
        store_alias = next(table.alias for table in TABLES.values() if table.name == table_name)
        query_alias = compiler.compile(self.lhs)[0].rpartition(".")[0]
        text, values = render_sql(self.rhs, connection)
        return re.sub(rf"\b{store_alias}\.", f"{query_alias}.", f"({text})"), values


def with_clean_period(search: EventSearch) -> EventSearch:
    """Return the search with `since` and `until` parsed into times, by Django's rules."""
    since, until = (bound and clean_time(bound) for bound in (search.since, search.until))
    return search._replace(since=since, until=until)


def events_meeting(condition: Sql, search: EventSearch) -> QuerySet[WebhookEvent]:
    """Return a queryset of the events that meet the SQL condition for a search, newest first.

    Unless the search is by staff, each event's `deliveries` holds only those that customers may
    see.
    """
    # Match the order of the index on `(tenant, id)`.
    order = ["-pk"] if search.tenant is None else ["-tenant", "-pk"]
    events: QuerySet[WebhookEvent] = WebhookEvent.objects.filter(MeetsCondition(condition))
    events = events.order_by(*order).defer("search_text")
    if search.sees_all:
        return events
    visible = Delivery.objects.filter(MeetsCondition(VISIBLE_TO_CUSTOMERS))
    return events.prefetch_related(Prefetch("deliveries", visible))
