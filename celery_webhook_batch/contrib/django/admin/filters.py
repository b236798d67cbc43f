"""The filters in the sidebar of the admin's lists."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from ....base.text import printable
from ....hub.core import current_hub
from ....hub.search.search_terms import EventSearch
from ....hub.status import health, roster
from ..models import Delivery, WebhookEvent
from ..search_conditions import MeetsCondition


def clean_typed_tenant(typed: str) -> str:
    """Strip the spaces around a tenant name that was entered in the admin.

    Pasting often adds such spaces. They are kept if a tenant has exactly that name, spaces
    included.
    """
    is_exact = typed != typed.strip() and typed.isprintable()
    is_exact = is_exact and bool(current_hub().store.endpoints_of(typed))
    return typed if is_exact else printable(typed.strip())


def chosen_tenant(request: HttpRequest) -> str | None:
    """Return the tenant that the admin list is filtered by, or `None`."""
    return clean_typed_tenant(request.GET.get("tenant", "")) or None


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
        if not (tenant := chosen_tenant(request)):
            return queryset
        if queryset.model is WebhookEvent:
            return queryset.filter(
                MeetsCondition(current_hub().store.event_condition(EventSearch((), tenant)))
            )
        endpoints = current_hub().store.endpoints_of(tenant)
        return queryset.filter(app_id__in=[endpoint.app_id for endpoint in endpoints])


class PublishedFilter(admin.DateFieldListFilter):
    """Filters events by their publication date, in a way that can use an index."""

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> Any:
        events: Any = super().queryset(request, queryset)
        since = request.GET.get(self.lookup_kwarg_since)
        # `prunable_from` has an index, and is never earlier than the publication time.
        return events.filter(prunable_from__gte=since) if since else events


class StateFilter(admin.SimpleListFilter):
    """Filters endpoints by their health, such as failing or paused."""

    title, parameter_name = "state", "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        states = (
            "healthy",
            "failing",
            "late",
            "gone",
            "paused",
            "disabled",
            "unverified",
            "suspended",
        )
        return [
            *((state, health.Health(state).label) for state in states),
            ("aside", "Events set aside"),
        ]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not (state := self.value()):
            return queryset
        return _only_endpoints(queryset, roster.app_ids_in_state(current_hub(), state))


class SubscriptionFilter(admin.SimpleListFilter):
    """Filters endpoints by a type of the catalogue to which they subscribe, in whatever way."""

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


class DeliveryStateFilter(admin.SimpleListFilter):
    """Filters events by delivery state. With `?endpoint=<app id>`, only that endpoint counts."""

    title, parameter_name = "delivery state", "state"

    def __init__(self, request: HttpRequest, params: dict[str, Any], *others: Any) -> None:
        super().__init__(request, params, *others)
        params.pop("endpoint", None)

    def expected_parameters(self) -> list[str | None]:
        return ["state", "endpoint"]

    def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
        return Delivery.State.choices

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        search = EventSearch(
            (), chosen_tenant(request), app_id=request.GET.get("endpoint"), state=self.value()
        )
        if not (search.app_id or search.state):
            return queryset
        return queryset.filter(MeetsCondition(current_hub().store.page_condition(search)))
