"""The filters beside the admin's lists."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from ....base.text import printable
from ....hub.core import current_hub
from ....hub.search.search_terms import EventSearch
from ....hub.status import health, staff_survey
from ..models import Delivery, WebhookEvent
from ..search_conditions import MeetsCondition


def tenant_as_meant(typed: str) -> str:
    """Without the spaces that pasting adds, unless a tenant really has them."""
    is_exact = typed != typed.strip() and typed.isprintable()
    is_exact = is_exact and bool(current_hub().store.endpoints_of(typed))
    return typed if is_exact else printable(typed.strip())


def chosen_tenant(request: HttpRequest) -> str | None:
    return tenant_as_meant(request.GET.get("tenant", "")) or None


class TenantFilter(admin.SimpleListFilter):
    """A box to type in, since there can be any number of tenants."""

    title, parameter_name = "tenant", "tenant"
    template = "admin/webhook_batch/tenant_filter.html"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("", "")]

    def choices(self, changelist: Any) -> Iterator[Any]:
        yield {name: value for name, value in changelist.params.items() if name != "tenant"}

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not (tenant := chosen_tenant(request)):
            return queryset
        if queryset.model is WebhookEvent:
            return queryset.filter(
                MeetsCondition(current_hub().store.event_condition(EventSearch((), tenant)))
            )
        endpoints = current_hub().store.endpoints_of(tenant)
        return queryset.filter(app_id__in=[one.app_id for one in endpoints])


class PublishedFilter(admin.DateFieldListFilter):
    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> Any:
        found: Any = super().queryset(request, queryset)
        since = request.GET.get(self.lookup_kwarg_since)
        return found.filter(prunable_from__gte=since) if since else found  # That has an index.


class StateFilter(admin.SimpleListFilter):
    title, parameter_name = "state", "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        states = ("healthy", "failing", "late", "gone", "paused", "disabled", "unverified")
        return [*((one, health.Health(one).label) for one in states), ("aside", "Events set aside")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not (wanted := self.value()):
            return queryset
        found = staff_survey.in_state(current_hub(), wanted)
        others = set(current_hub().store.app_ids("all")) - found
        if len(others) < len(found):  # SQLite takes only so many parameters.
            return queryset.exclude(app_id__in=others)
        return queryset.filter(app_id__in=found)


class FateFilter(admin.SimpleListFilter):
    """With `?endpoint=<app id>` in the address, it is the fate at that endpoint."""

    title, parameter_name = "fate", "state"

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
