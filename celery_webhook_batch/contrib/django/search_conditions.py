"""Embeds the store's search conditions in Django's querysets."""

import re
from typing import Any

from django.db.models import F, Lookup, Prefetch, QuerySet

from ...hub.core import current_hub
from ...hub.search.search_terms import EventSearch
from ...hub.store.schema import TABLES
from ...hub.store.search import VISIBLE_TO_CUSTOMERS
from ...hub.store.sql import Sql
from .connector import rendered
from .models import Delivery, WebhookEvent


class MeetsCondition(Lookup):
    """A filter for the rows that meet one of the store's conditions."""

    prepare_rhs = False

    def __init__(self, condition: Sql) -> None:
        super().__init__(F("pk"), condition)

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        """The condition calls the row by the store's alias, and the query by its own."""
        table_name = self.lhs.target.model._meta.db_table
        ours = next(table.alias for table in TABLES.values() if table.name == table_name)
        djangos = compiler.compile(self.lhs)[0].rpartition(".")[0]
        text, values = rendered(self.rhs, connection)
        return re.sub(rf"\b{ours}\.", f"{djangos}.", f"({text})"), values


def found_by(search: EventSearch) -> QuerySet[WebhookEvent]:
    """Return the events that a search finds, newest first."""
    order = ["-pk"] if search.tenant is None else ["-tenant", "-pk"]  # As the index is.
    condition = current_hub().store.event_condition(search)
    found: QuerySet[WebhookEvent] = WebhookEvent.objects.filter(MeetsCondition(condition))
    found = found.order_by(*order).defer("search_text")
    if search.sees_all:
        return found
    visible = Delivery.objects.filter(MeetsCondition(VISIBLE_TO_CUSTOMERS))
    return found.prefetch_related(Prefetch("deliveries", visible))
