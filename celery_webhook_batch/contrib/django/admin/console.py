"""Serves the staff console inside the admin, under the admin's login and permissions."""

from functools import partial
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.urls import URLPattern, path, reverse

from ....web.console.access import Member
from ....web.console.paths import PATHS
from ....web.console.routes import serve
from ....web.portal.page_request import PageRequest
from ..console.permissions import member_of, rights_of
from ..mounting import patterns


class _WithoutForms(admin.ModelAdmin):  # type: ignore[type-arg]
    """A `ModelAdmin` that is listed on the admin's index, but has no add, change or delete form."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class ConsoleAdmin(_WithoutForms):
    """Serves the console inside Django's admin, with URL names `webhook_batch_console_<page>`."""

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return any(right.startswith("view") for right in rights_of(request.user))

    def get_urls(self) -> list[URLPattern]:
        found = patterns(partial(serve, admit=self._admit), PATHS.items())
        for pattern in found:
            # The admin's index links to the name "changelist".
            name = "changelist" if pattern.name == "overview" else pattern.name
            pattern.name = f"webhook_batch_console_{name}"
            # Every page forbids caching by itself, and the stylesheet may be cached.
            pattern.callback = self.admin_site.admin_view(pattern.callback, cacheable=True)
        return found

    def _admit(self, page_request: PageRequest) -> Member:
        """Return the signed-in user as a `Member`. Django's `admin_view` has checked the login."""
        return member_of(page_request.request.call(lambda request: request), self.admin_site.name)


class _LeadsToConsole(_WithoutForms):
    """A `ModelAdmin` whose list page and detail pages redirect to the matching console pages."""

    #: The console's pages for the list and for a row, and the field that names a row there.
    list_page: str
    row_page: str
    id_field: str

    def get_urls(self) -> list[URLPattern]:
        prefix, protect = f"webhook_batch_{self.opts.model_name}", self.admin_site.admin_view
        return [
            path("", protect(self._to_list), name=f"{prefix}_changelist"),
            path("<int:pk>/change/", protect(self._to_row), name=f"{prefix}_change"),
        ]

    def _to_list(self, request: HttpRequest) -> HttpResponse:
        query = f"?{request.GET.urlencode()}" * bool(request.GET)
        return HttpResponseRedirect(self._console_url(self.list_page) + query)

    def _to_row(self, request: HttpRequest, pk: int) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        row = get_object_or_404(self.model.objects.only(self.id_field), pk=pk)
        return HttpResponseRedirect(self._console_url(self.row_page, getattr(row, self.id_field)))

    def _console_url(self, page: str, *arguments: str) -> str:
        return reverse(f"{self.admin_site.name}:webhook_batch_console_{page}", args=arguments)


class WebhookEventAdmin(_LeadsToConsole):
    list_page, row_page, id_field = "events", "event", "event_id"


class SentBatchAdmin(_LeadsToConsole):
    list_page, row_page, id_field = "requests", "request", "webhook_id"
