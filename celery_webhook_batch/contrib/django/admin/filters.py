"""The filters in the sidebar of the admin's list of endpoints."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from ....base.text import printable
from ....hub.core import current_hub
from ....hub.status import health
from ....web.console import surveys, tenant_search


class TenantFilter(admin.SimpleListFilter):
    """Filters by tenant. It shows a text box, because there can be too many tenants to list."""

    title, parameter_name = "tenant", "tenant"
    template = "admin/webhook_batch/tenant_filter.html"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("", "")]

    def choices(self, changelist: Any) -> Iterator[Any]:
        """Yield the list's other query parameters, which the template keeps as hidden fields."""
        yield {name: value for name, value in changelist.params.items() if name != "tenant"}

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not (typed := self.value() or "").strip():
            return queryset
        hub = current_hub()
        tenant = tenant_search.known_tenant(hub, typed) or printable(typed.strip())
        endpoints = hub.store.endpoints_of(tenant)
        return queryset.filter(app_id__in=[endpoint.app_id for endpoint in endpoints])


class StateFilter(admin.SimpleListFilter):
    """Filters endpoints by their health, such as failing or paused."""

    title, parameter_name = "state", "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        labels = health.LABELS | {"aside": "Events set aside"}
        return [(state, label) for state, label in labels.items() if state != "unknown"]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not (state := self.value()):
            return queryset
        entries = surveys.recent(hub := current_hub()).entries(hub)
        stored = (entry for entry in entries if entry.tenant is not None)
        return _only_endpoints(queryset, {entry.app_id for entry in stored if entry.is_in(state)})


class SubscriptionFilter(admin.SimpleListFilter):
    """Filters the list to the endpoints that subscribe to a chosen event type of the catalogue.

    An endpoint may subscribe by the type's name, by a pattern, or by accepting all types.
    """

    title, parameter_name = "event type", "event_type"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [
            (event_type.name, event_type.name + " (deprecated)" * bool(event_type.deprecated))
            for event_type in current_hub().settings.catalogue.values()
        ]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not (event_type := self.value()):
            return queryset
        return _only_endpoints(queryset, set(current_hub().store.subscriptions_to(event_type)))


def _only_endpoints(queryset: QuerySet[Any], app_ids: set[str]) -> QuerySet[Any]:
    others = set(current_hub().store.app_ids("all")) - app_ids
    # Pass the shorter list: SQLite limits a query's parameters.
    if len(others) < len(app_ids):
        return queryset.exclude(app_id__in=others)
    return queryset.filter(app_id__in=app_ids)
