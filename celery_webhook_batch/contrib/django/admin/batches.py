"""The requests that were made, for published events and for those of `buffer_event` alike."""

from typing import Any

from django.contrib import admin, messages
from django.db import OperationalError
from django.db.models import OuterRef, QuerySet, Subquery
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html

from ....errors import WebhookBatchError
from ....hub.core import current_hub
from ....hub.history.past_requests import has_expired_event
from ....hub.store.history import from_column
from .. import history
from ..models import BatchAttempt, SentBatch, WebhookEndpoint
from .filters import TenantFilter, chosen_tenant
from .records import RecordAdmin


class SentBatchAdmin(RecordAdmin):
    actions = ["resend"]
    list_display = ["webhook_id", "sent_to", "event_count", "delivered", "last_result"]
    list_display += ["last_attempt_at"]
    list_filter = [TenantFilter, "delivered", "last_attempt_at"]
    ordering = ["-last_attempt_at"]
    search_fields = ["body"]
    search_help_text = "An event id, a webhook id, an app id, a tenant, or words in an event."
    fields = readonly_fields = ("webhook_id", "sent_to", "delivered")

    def get_queryset(self, request: HttpRequest) -> QuerySet[SentBatch]:
        endpoint = WebhookEndpoint.objects.filter(app_id=OuterRef("app_id"))
        batches: QuerySet[SentBatch] = super().get_queryset(request)
        return batches.defer("body", "search_text", "rendered").annotate(
            tenant=Subquery(endpoint.values("tenant")), endpoint=Subquery(endpoint.values("pk"))
        )

    def search(self, request: HttpRequest, records: QuerySet[Any], text: str) -> QuerySet[Any]:
        return history.search(text, records, tenant=chosen_tenant(request))

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Forbid deleting a recorded request, because that would not erase the events in it.

        The admin's erase actions, in `erasing.py`, remove events properly.
        """
        return False

    def sent_to(self, batch: Any) -> str:
        if batch.endpoint is None:
            return str(batch.app_id)
        name = f"{self.admin_site.name}:webhook_batch_webhookendpoint_change"
        link = reverse(name, args=[batch.endpoint])
        return format_html('<a href="{}">{} ({})</a>', link, batch.tenant, batch.app_id[:11])

    def attempts_of(self, record: SentBatch) -> QuerySet[BatchAttempt]:
        return record.attempts.order_by("-at", "-pk")

    def page_context(self, record: SentBatch) -> dict[str, Any]:
        positions = record.links.values_list("position", flat=True)
        return {
            "is_batch": True,
            "app_id": from_column(record.app_id),
            "is_expired": has_expired_event(current_hub(), positions),
        }

    def send_again(self, request: HttpRequest, record: SentBatch) -> None:
        self.resend(request, SentBatch.objects.filter(pk=record.pk))

    @admin.action(description="Send again", permissions=["resend"])
    def resend(self, request: HttpRequest, chosen: QuerySet[SentBatch]) -> None:
        sent, is_paused = [], False
        for pk in sorted(chosen.values_list("pk", flat=True)):
            batch = SentBatch.objects.get(pk=pk)
            try:
                is_paused |= batch.resend().paused
            except WebhookBatchError as error:
                self.message_user(request, str(error), messages.ERROR)
            except OperationalError:  # On SQLite, a worker may hold the lock.
                self.message_user(
                    request, "The database is busy, so the rest were not sent.", messages.ERROR
                )
                break
            else:
                sent.append(SentBatch(pk=pk, webhook_id=batch.webhook_id))
        if sent:
            text = f"{len(sent):,} will be sent again, oldest first, with the same ids and bodies."
            text += " A receiver that remembers a webhook id will drop it."
            self.message_user(request, text + " Paused endpoints wait until resumed." * is_paused)
        try:
            for batch in sent:
                self.log_change(request, batch, "Sent again.")
        except OperationalError:
            self.message_user(request, "The admin's log could not be written.", messages.WARNING)
