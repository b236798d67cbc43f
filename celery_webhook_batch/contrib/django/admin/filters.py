"""The filters beside the admin's lists."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest

from .... import operations
from ....errors import WebhookBatchError
from .. import history
from ..models import Delivery, WebhookEndpoint, WebhookEvent
from ..models.columns import digest
from ..models.endpoint import endpoints_of
from ..service import health


class TenantFilter(admin.SimpleListFilter):
    """A box to type in, since there can be any number of tenants."""

    title, parameter_name = "tenant", "tenant"
    template = "admin/webhook_batch/tenant_filter.html"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("", "")]

    def choices(self, changelist: Any) -> Iterator[Any]:
        yield {name: value for name, value in changelist.params.items() if name != "tenant"}

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not (tenant := self.value()):
            return queryset
        if queryset.model is WebhookEvent:
            return queryset.filter(tenant_digest=digest(tenant))
        return queryset.filter(app_id__in=[one.app_id for one in endpoints_of(tenant)])


class StateFilter(admin.SimpleListFilter):
    title, parameter_name = "state", "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        states = ("healthy", "failing", "late", "gone", "paused", "disabled")
        return [*((one, health.Health(one).label) for one in states), ("aside", "Events set aside")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not (wanted := self.value()):
            return queryset
        try:
            busy = [one.app_id for one in operations.statuses()]
        except WebhookBatchError:
            busy = []
        held = Q(enabled=False) | Q(paused_by__isnull=False)
        found = list(WebhookEndpoint.objects.filter(held | Q(app_id__in=busy)))
        pairs = list(zip(found, health.of(found, staff=True), strict=True))
        if wanted == "healthy":
            return queryset.exclude(pk__in=[one.pk for one, its in pairs if its.state != wanted])
        return queryset.filter(
            pk__in=[
                one.pk
                for one, its in pairs
                if its.state == wanted or (wanted == "aside" and its.set_aside)
            ]
        )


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
        return history.with_fate(queryset, request.GET.get("endpoint"), self.value())
