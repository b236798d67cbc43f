"""Published events, each with its fate at every endpoint."""

from collections import defaultdict
from typing import Any, cast

from django.contrib import admin, messages
from django.contrib.admin.templatetags.admin_urls import add_preserved_filters
from django.core.exceptions import PermissionDenied
from django.db.models import Count, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import URLPattern, path, reverse
from django.utils.http import url_has_allowed_host_and_scheme

from ....base.text import sentences
from ....delivery.expiry import has_expired
from ....errors import WebhookBatchError
from ....hub.core import current_hub
from ....hub.search.search_terms import EventSearch, words_query
from ....web import actions
from ....web.outcomes import describe_hold
from .. import history
from ..models import BatchAttempt, Delivery, WebhookEvent
from ..search_conditions import MeetsCondition
from ..service import TenantWebhooks
from . import erasing, lines
from .acting import with_user_as_actor
from .filters import DeliveryStateFilter, PublishedFilter, TenantFilter
from .records import RecordAdmin, may_erase


def _state_counts(event_pks: list[int]) -> dict[int, list[str]]:
    """Return, for each event, a text such as "3 delivered" for each of its delivery states."""
    rows = Delivery.objects.filter(event__in=event_pks).values_list("event", "state")
    texts = defaultdict(list)
    for event_pk, state, count in rows.annotate(Count("pk")).order_by("state"):
        texts[event_pk].append(f"{count} {Delivery.State(state).label.lower()}")
    return texts


class WebhookEventAdmin(RecordAdmin):
    actions = ["delete_selected"]  # By that name, it replaces the admin's own.
    list_display = ["event_id", "event_type", "line", "tenant", "fate", "created_at"]
    list_filter = [TenantFilter, DeliveryStateFilter, ("created_at", PublishedFilter)]
    search_fields = ["event_id"]
    search_help_text = 'An event id, a webhook id, or words in the event. "In quotes" is a phrase.'
    fields = readonly_fields = ("event_id", "event_type", "tenant", "created_at")

    def get_queryset(self, request: HttpRequest) -> QuerySet[WebhookEvent]:
        events: QuerySet[WebhookEvent] = super().get_queryset(request)
        return events.defer("body", "search_text")

    def get_ordering(self, request: HttpRequest) -> list[Any]:
        return ["-tenant", "-pk"] if request.GET.get("tenant") else ["-pk"]

    def search(self, request: HttpRequest, records: QuerySet[Any], text: str) -> QuerySet[Any]:
        return records.filter(
            MeetsCondition(current_hub().store.event_condition(EventSearch([words_query(text)])))
        )

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        shown, query = list(changelist.result_list), lines.query_of(changelist.query)
        shown_ids = [event.pk for event in shown]
        own: Any = lines.with_starts(WebhookEvent.objects.filter(pk__in=shown_ids))
        starts = dict(own.values_list("pk", "start"))
        states = _state_counts(shown_ids)
        for event in shown:
            vars(event)["states"] = states[event.pk]
            vars(event)["line"] = lines.line(starts.get(event.pk, ""), query)
        return changelist

    @admin.display(description="Data")
    def line(self, event: WebhookEvent) -> str:
        return cast(str, vars(event).get("line", ""))

    def fate(self, event: WebhookEvent) -> str:
        return ", ".join(vars(event).get("states", ())) or "unwanted"

    def attempts_of(self, record: WebhookEvent) -> QuerySet[BatchAttempt]:
        return history.attempts(record)

    def page_context(self, record: WebhookEvent) -> dict[str, Any]:
        return {
            "deliveries": record.deliveries.select_related("endpoint").order_by("pk"),
            "is_expired": has_expired(current_hub().settings, record.body),
        }

    def send_again(self, request: HttpRequest, record: WebhookEvent) -> None:
        service, app_id = TenantWebhooks(record.tenant, staff=True), request.POST.get("app_id", "")
        try:
            service.send_again(record.event_id, app_id)
        except WebhookBatchError as error:
            self.message_user(request, str(error), messages.ERROR)
        else:
            self.log_change(request, record, f"Sent again to {app_id}.")
            done = f"The event will be sent again, in a new request. {actions.SAME_EVENT_ID}"
            self.message_user(request, sentences(done, describe_hold(service, app_id)))

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return may_erase(request, by_text=False)

    @admin.action(description="Erase the selected events", permissions=["delete"])
    def delete_selected(self, request: HttpRequest, chosen: QuerySet[WebhookEvent]) -> HttpResponse:
        here = request.get_full_path()
        return erasing.of_events(self, request, chosen, back=here, then=here)

    def delete_view(self, request: HttpRequest, object_id: str, *_: Any, **__: Any) -> HttpResponse:
        if not self.has_delete_permission(request):
            raise PermissionDenied
        if (event := self.get_object(request, object_id)) is None:
            raise Http404
        context: Any = {"opts": self.opts, "preserved_filters": self.get_preserved_filters(request)}
        back = add_preserved_filters(context, self._url("change", event.pk))
        then = add_preserved_filters(context, self._url("changelist"))
        return erasing.of_events(
            self, request, WebhookEvent.objects.filter(pk=event.pk), back, then
        )

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self._erase_text_view)
        erase_pattern = path("erase/", view, name="webhook_batch_webhookevent_erase")
        return [*with_user_as_actor([erase_pattern]), *super().get_urls()]

    def _erase_text_view(self, request: HttpRequest) -> HttpResponse:
        if not may_erase(request, by_text=True):
            raise PermissionDenied
        back = request.GET.get("back", "")
        is_ours = back.startswith("/") and url_has_allowed_host_and_scheme(back, allowed_hosts=None)
        return erasing.of_a_text(self, request, back if is_ours else self._url("changelist"))

    def _url(self, view: str, *arguments: object) -> str:
        return reverse(f"{self.admin_site.name}:webhook_batch_webhookevent_{view}", args=arguments)
