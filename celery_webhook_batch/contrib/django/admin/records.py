"""What the pages of events and of requests share."""

from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern, path
from django.views.decorators.http import require_POST

from ....errors import InvalidEvent
from ..models import BatchAttempt, WebhookEndpoint
from .acting import with_user_as_actor
from .paging import BoundedChangeList, paginator_for

_ATTEMPTS_ON_A_PAGE = 100


def may_erase(request: HttpRequest, *, by_text: bool) -> bool:
    """The page that asks first shows what it would erase."""
    models = ["webhookevent", *["sentbatch"] * by_text]
    names = [f"webhook_batch.{verb}_{model}" for verb in ("view", "delete") for model in models]
    return request.user.has_perms(names)


class RecordAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    """A record cannot be added or changed. It has attempts, and can be sent again."""

    change_form_template = "admin/webhook_batch/record.html"
    change_list_template = "admin/webhook_batch/records.html"
    show_full_result_count = False
    if hasattr(admin, "ShowFacets"):  # Since Django 5.0. They would count the whole table.
        show_facets = admin.ShowFacets.NEVER

    class Media:
        css = {"all": ["webhook_batch/admin.css"]}

    def attempts_of(self, record: Any) -> QuerySet[BatchAttempt]:
        raise NotImplementedError

    def send_again(self, request: HttpRequest, record: Any) -> None:
        raise NotImplementedError

    def search(self, request: HttpRequest, records: QuerySet[Any], text: str) -> QuerySet[Any]:
        raise NotImplementedError

    def page_context(self, record: Any) -> dict[str, Any]:
        raise NotImplementedError

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        context = {"may_erase_text": may_erase(request, by_text=True), **(extra_context or {})}
        return super().changelist_view(request, context)

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        try:
            found = self.search(request, queryset, search_term) if search_term.strip() else queryset
        except InvalidEvent as error:
            self.message_user(request, str(error), messages.ERROR)
            found = queryset.none()
        return found, False

    def get_changelist(self, request: HttpRequest, **_: Any) -> type[BoundedChangeList]:
        return BoundedChangeList

    def get_paginator(
        self, request: HttpRequest, queryset: Any, per_page: int, *_: Any, **__: Any
    ) -> Any:
        return paginator_for(request, queryset, per_page)

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        record = context["original"]
        paginator = Paginator(self.attempts_of(record), _ATTEMPTS_ON_A_PAGE)
        page = paginator.get_page(request.GET.get("page"))
        app_ids = {attempt.batch.app_id for attempt in page}
        endpoints = WebhookEndpoint.objects.in_bulk(app_ids, field_name="app_id")
        context.update(
            self.page_context(record),
            page=page,
            attempts=[(attempt, endpoints.get(attempt.batch.app_id)) for attempt in page],
            may_resend=self.has_resend_permission(request),
            may_erase_text=may_erase(request, by_text=True),
        )
        return super().render_change_form(request, context, *args, **kwargs)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(require_POST(self._send_again_view))
        name = f"webhook_batch_{self.opts.model_name}_resend"
        return with_user_as_actor([path("<int:pk>/resend/", view, name=name), *super().get_urls()])

    def _send_again_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        if not (self.has_resend_permission(request) and self.has_view_permission(request)):
            raise PermissionDenied
        if (record := self.get_object(request, str(pk))) is None:
            raise Http404
        self.send_again(request, record)
        return HttpResponseRedirect("../change/")

    def has_resend_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("webhook_batch.resend_sentbatch")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
