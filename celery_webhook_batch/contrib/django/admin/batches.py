"""The history."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import OuterRef, QuerySet, Subquery
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.utils.html import format_html

from ....errors import WebhookBatchError
from .. import history
from ..models import SentBatch, WebhookEndpoint


class SentBatchAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    actions = ["resend"]
    list_display = [
        "webhook_id",
        "sent_to",
        "event_count",
        "delivered",
        "last_result",
        "last_attempt_at",
    ]
    list_filter = ["delivered"]
    ordering = ["-last_attempt_at"]
    search_fields = ["body"]
    search_help_text = "An event id, a webhook id, an app id, a tenant, or any text in the body."
    show_full_result_count = False
    fields = readonly_fields = ("webhook_id", "sent_to", "delivered", "attempt_list", "content")

    def get_queryset(self, request: HttpRequest) -> QuerySet[SentBatch]:
        tenant = WebhookEndpoint.objects.filter(app_id=OuterRef("app_id")).values("tenant")
        batches: QuerySet[SentBatch] = super().get_queryset(request)
        return batches.defer("body").annotate(tenant=Subquery(tenant))

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[SentBatch], search_term: str
    ) -> tuple[QuerySet[SentBatch], bool]:
        return history.search(search_term, queryset) if search_term.strip() else queryset, False

    def sent_to(self, batch: Any) -> str:
        return f"{batch.tenant} ({batch.app_id[:11]})" if batch.tenant else str(batch.app_id)

    @admin.display(description="Attempts")
    def attempt_list(self, batch: SentBatch) -> str:
        attempts = batch.attempts.order_by("-at")[:100]
        return render_to_string("admin/webhook_batch/attempts.html", {"attempts": attempts})

    @admin.display(description="Body")
    def content(self, batch: SentBatch) -> str:
        style = "white-space: pre-wrap; overflow-wrap: anywhere; margin: 0"
        return format_html('<pre style="{}">{}</pre>', style, batch.body)

    @admin.action(description="Send again", permissions=["resend"])
    def resend(self, request: HttpRequest, chosen: QuerySet[SentBatch]) -> None:
        count = 0
        try:
            for pk in sorted(chosen.values_list("pk", flat=True)):
                batch = SentBatch.objects.get(pk=pk)
                batch.resend()
                self.log_change(request, batch, "Sent again.")
                count += 1
        except WebhookBatchError as error:
            self.message_user(request, str(error), messages.ERROR)
        self.message_user(request, f"{count:,} will be sent again, with the same ids and bodies.")

    def has_resend_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("webhook_batch.resend_sentbatch")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
