"""Published events, each with its fate at every endpoint."""

from collections import Counter
from typing import Any

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest

from ....errors import WebhookBatchError
from ....hub import actions
from .. import history
from ..models import BatchAttempt, WebhookEvent
from ..service import TenantWebhooks
from .filters import FateFilter, TenantFilter
from .records import RecordAdmin


class WebhookEventAdmin(RecordAdmin):
    list_display = ["event_id", "event_type", "tenant", "fate", "created_at"]
    list_filter = [TenantFilter, FateFilter, "created_at"]
    search_fields = ["event_id"]
    search_help_text = "An event id, a webhook id, or any text in the event."
    fields = readonly_fields = ("event_id", "event_type", "tenant", "created_at")

    def get_queryset(self, request: HttpRequest) -> QuerySet[WebhookEvent]:
        events: QuerySet[WebhookEvent] = super().get_queryset(request)
        return events.defer("body", "search_text").prefetch_related("deliveries")

    def get_ordering(self, request: HttpRequest) -> list[Any]:
        return ["-tenant", "-pk"] if request.GET.get("tenant") else ["-pk"]

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[WebhookEvent], search_term: str
    ) -> tuple[QuerySet[WebhookEvent], bool]:
        found = queryset.filter(history.matching(search_term)) if search_term.strip() else queryset
        return found, False

    def fate(self, event: WebhookEvent) -> str:
        counts = Counter(one.get_state_display().lower() for one in event.deliveries.all())
        return (
            ", ".join(f"{count} {state}" for state, count in sorted(counts.items())) or "unwanted"
        )

    def attempts_of(self, record: WebhookEvent) -> QuerySet[BatchAttempt]:
        return history.attempts(record)

    def page_context(self, record: WebhookEvent) -> dict[str, Any]:
        return {"deliveries": record.deliveries.select_related("endpoint").order_by("pk")}

    def send_again(self, request: HttpRequest, record: WebhookEvent) -> None:
        service, app_id = TenantWebhooks(record.tenant, staff=True), request.POST.get("app_id", "")
        try:
            service.send_again(record.event_id, app_id)
        except WebhookBatchError as error:
            self.message_user(request, str(error), messages.ERROR)
        else:
            self.log_change(request, record, f"Sent again to {app_id}.")
            done = "The event will be sent again, in a new request."
            self.message_user(request, done + actions.when_sent(service, app_id))

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        lines = [f"{event}, and the answers to it, even if it is still waiting" for event in objs]
        return lines, {"events": len(lines)}, set(), []

    def delete_model(self, request: HttpRequest, obj: WebhookEvent) -> None:
        self.delete_queryset(request, WebhookEvent.objects.filter(pk=obj.pk))

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[WebhookEvent]) -> None:
        history.erase(queryset.prefetch_related(None))
