"""The admin pages for endpoints, which also show each endpoint's current delivery health."""

import re
from collections.abc import Sequence
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html
from django.views.decorators.http import require_POST

from ....base.text import sentences
from ....hub.core import current_hub
from ....hub.endpoints.formats import guide
from ....hub.tenants import audit
from ....hub.tenants.service import STAFF_OPTIONS
from ....web import actions, form_fields
from ....web.console import surveys
from ..concealing import conceals_form
from ..models import SentBatch, WebhookEndpoint
from ..service import Health, TenantWebhooks, health_of
from . import endpoint_actions
from .acting import with_user_as_actor
from .filters import StateFilter, SubscriptionFilter, TenantFilter
from .forms import StaffEndpointForm, has_destination_field, names_for


def _health(endpoint: WebhookEndpoint) -> Health:
    """Return the health that the admin attached to this endpoint for display, or "unknown"."""
    return getattr(endpoint, "loaded_health", None) or Health("unknown")


def _record_showing_of_urls(endpoint: WebhookEndpoint) -> None:
    """Record in the audit log that a secret was read, for each secret URL that the form shows.

    The form shows the endpoint's URL and its OAuth2 token URL. Either counts as secret if it has a
    query string. The endpoint's URL also counts as secret if anyone who knows its path can post to
    it, as with a chat service.
    """
    if not endpoint.url or endpoint.is_unreadable:
        return
    hub, record = current_hub(), endpoint.record
    if "?" in record.url or form_fields.has_secret_path(hub.settings, record):
        audit.record(hub, record, "read_secret", field="url")
    if "?" in (record.oauth2 or {}).get("token_url", ""):
        audit.record(hub, record, "read_secret", field="token_url")


class WebhookEndpointAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    form = StaffEndpointForm
    actions = endpoint_actions.LIST_ACTIONS
    list_display = ["address", "tenant", "owner", "delivery"]
    list_filter = [StateFilter, TenantFilter, SubscriptionFilter]
    search_fields = ["tenant", "host", "description", "^app_id"]
    search_help_text = "A tenant, an address, a description or an app id."
    ordering = ["tenant", "pk"]
    readonly_fields = ["address", "types", "app_id", "state", "backlog", "why", "old_secret"]
    readonly_fields += ["audience_note", "owner", "filter_text", "format_label"]

    class Media:
        css = {"all": ["webhook_batch/admin.css"]}

    @admin.display(description="Endpoint")
    def address(self, endpoint: WebhookEndpoint) -> str:
        return endpoint.label + " for all tenants" * bool(endpoint.all_tenants)

    def owner(self, endpoint: WebhookEndpoint) -> str:
        return "Staff" if endpoint.staff_owned or endpoint.all_tenants else "Customer"

    @admin.display(description="Event types")
    def types(self, endpoint: WebhookEndpoint) -> str:
        return ", ".join(endpoint.event_types) or "all"

    @admin.display(description="Filter")
    def filter_text(self, endpoint: WebhookEndpoint) -> str:
        return form_fields.as_json(endpoint.filter) or "none"

    @admin.display(description="Format")
    def format_label(self, endpoint: WebhookEndpoint) -> str:
        return guide(current_hub().settings, endpoint.format_name).label

    @admin.display(description="All tenants")
    def audience_note(self, endpoint: WebhookEndpoint) -> str:
        return "It gets every tenant's events, and no customer sees it."

    def state(self, endpoint: WebhookEndpoint) -> str:
        endpoint_health = _health(endpoint)
        return format_html(
            '<span class="webhook-state {}">{}</span>', endpoint_health.state, endpoint_health.label
        )

    def backlog(self, endpoint: WebhookEndpoint) -> str:
        endpoint_health = _health(endpoint)
        parts = [
            (endpoint_health.waiting_text, "waiting"),
            (endpoint_health.set_aside_text, "set aside"),
        ]
        parts.append((f"{endpoint_health.not_sent or 0:,}", "missed"))
        known = [f"{text} {label}" for text, label in parts if text not in ("0", "unknown")]
        return ", ".join(known) or (
            "unknown" if endpoint_health.waiting is None else "Nothing waits"
        )

    @admin.display(description="Why, and what next")
    def why(self, endpoint: WebhookEndpoint) -> str:
        return f"{_health(endpoint).why} {_health(endpoint).what_next}".strip() or "-"

    def delivery(self, endpoint: WebhookEndpoint) -> str:
        """Return the endpoint's state, its backlog and the reason for the state, as one table cell.

        A single cell leaves more of the table's width for the columns with names.
        """
        state, why = self.state(endpoint), self.why(endpoint).strip("-")
        return format_html("{} · {}<br>{}", state, self.backlog(endpoint), why)

    @admin.display(description="The old secret is used until")
    def old_secret(self, endpoint: WebhookEndpoint) -> str:
        return f"{endpoint.old_secrets_end:%Y-%m-%d %H:%M %Z}"

    def get_list_display(self, request: HttpRequest) -> Any:
        """Return the columns of the list of endpoints.

        If the list is filtered by event type, add a column with each endpoint's subscribed types.
        """
        return [*super().get_list_display(request), *["types"] * ("event_type" in request.GET)]

    def lookup_allowed(self, lookup: str, value: Any, request: Any = None) -> bool:
        # By default a URL can filter on any field, which would let someone guess a secret one
        # character at a time.
        allowed = ("id", "pk", "app_id", "tenant", "enabled", "state", "event_type")
        return lookup.partition("__")[0] in allowed

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        """Search endpoints. The term may also be a whole URL, or a label copied from the list."""
        terms = re.sub(r"\bhttps?://(?:[^\s/@]*@)?([^\s/?#]*)\S*", r"\1", search_term, flags=re.I)
        return super().get_search_results(request, queryset, re.sub(r"[(),]", " ", terms))

    def get_readonly_fields(self, request: HttpRequest, obj: WebhookEndpoint | None = None) -> Any:
        return [*self.readonly_fields, *(["tenant"] if obj else [])]

    def get_fieldsets(self, request: HttpRequest, obj: WebhookEndpoint | None = None) -> Any:
        tenant_fields = (
            ["tenant", "all_tenants", "kind"]
            if obj is None
            else ["tenant", *["audience_note"] * bool(obj.all_tenants)]
        )
        names = names_for(obj.kind if obj else None)
        basic, credentials, options = (
            [name for name in group if name in names]
            for group in (form_fields.BASIC, form_fields.CREDENTIALS, STAFF_OPTIONS)
        )
        fields = [*tenant_fields, "staff_owned", *["destination"] * has_destination_field(obj)]
        folded = {"OAuth2 and certificates": credentials, "Options": [*options, "metadata"]}
        editable: list[tuple[str, dict[str, Any]]] = [
            ("Endpoint", {"fields": [*fields, *basic, "idempotency_key", "shown"]}),
            *(
                (title, {"fields": part, "classes": ["collapse"]})
                for title, part in folded.items()
                if part
            ),
        ]
        if obj is None:
            return editable
        health_fields = [
            "state",
            "why",
            "backlog",
            "app_id",
            *["old_secret"] * bool(obj.old_secrets_end),
        ]
        if not self.has_change_permission(request, obj):
            shown = ["tenant", "owner", "address", "types", "filter_text", "format_label"]
            editable = [("Endpoint", {"fields": shown})]
        return [("Delivery", {"fields": health_fields}), *editable]

    def get_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        form_class: Any = super().get_form(request, *args, **kwargs)  # A new class for each call.
        form_class.save_error = getattr(request, "webhook_save_error", None)
        return form_class

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        """Save through `TenantWebhooks`, writing only the fields that the form changed."""
        service = TenantWebhooks(obj.tenant, staff=True)
        changes = {name: value for name, value in form.changes.items() if name != "tenant"}
        if change and changes:
            service.update(obj.app_id, **changes)
        elif not change:
            key = form_fields.creation_key(form.cleaned_data["idempotency_key"], changes)
            obj.pk = service.create(idempotency_key=key, **changes).pk
        obj.refresh_from_db()

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Describe each endpoint's backlog and history for the page that confirms a deletion."""
        endpoints = list(objs)
        lines = [
            f"{endpoint}, with {endpoint_health.backlog}, "
            f"and {SentBatch.objects.filter(app_id=endpoint.app_id).count():,} in its history"
            for endpoint, endpoint_health in zip(
                endpoints, health_of(endpoints, staff=True), strict=True
            )
        ]
        return lines, {"endpoints": len(lines)}, set(), []

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        if request.method == "GET":
            self._add_health(request, list(changelist.result_list))
        return changelist

    def changeform_view(
        self, request: HttpRequest, object_id: str | None = None, *args: Any, **kwargs: Any
    ) -> HttpResponse:
        """Handle the change form, and then run the action if an action button submitted it.

        The action buttons are part of the form, so any edit is saved before the action runs.
        """
        try:
            response = super().changeform_view(request, object_id, *args, **kwargs)
        except ValidationError as error:
            # A destination is tested as it is saved. Show the form again, with that error.
            vars(request)["webhook_save_error"] = " ".join(error.messages)
            response = super().changeform_view(request, object_id, *args, **kwargs)
        if object_id and "action" in request.POST and response.status_code == 302:
            return self.action_view(request, object_id)
        return response

    def response_change(self, request: HttpRequest, obj: Any) -> HttpResponse:
        if "action" in request.POST:
            return HttpResponseRedirect(request.path)
        return super().response_change(request, obj)

    def construct_change_message(
        self, request: HttpRequest, form: Any, formsets: Any, add: bool = False
    ) -> Any:
        if form.changes and "action" in request.POST:
            self.message_user(request, "Your changes were saved first.")
        if add:
            return [{"added": {}}]
        return [{"changed": {"fields": list(form.changes)}}] if form.changes else []

    def log_change(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        return super().log_change(request, obj, message) if message else None

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        if endpoint := context.get("original"):
            self._add_health(request, [endpoint])
            if request.method != "POST" and self.has_change_permission(request, endpoint):
                _record_showing_of_urls(endpoint)
            names = [
                *["test"] * (endpoint.enabled and not (endpoint.polls or endpoint.is_unverified))
            ]
            names += actions.offered(
                current_hub().settings, endpoint, _health(endpoint), staff=True
            )
            context["buttons"] = [(name, endpoint_actions.LABELS[name]) for name in names]
        return super().render_change_form(request, context, *args, **kwargs)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(require_POST(self.action_view))
        action_pattern = path("<int:pk>/act/", view, name="webhook_batch_webhookendpoint_act")
        patterns = with_user_as_actor([action_pattern, *super().get_urls()])
        for pattern in patterns:
            if (pattern.name or "").endswith(("_add", "_change")):
                pattern.callback = conceals_form(pattern.callback)
        return patterns

    def action_view(self, request: HttpRequest, pk: int | str) -> HttpResponse:
        """Run the posted action on one endpoint, or show its secret if the action is "reveal"."""
        endpoint, name = self.get_object(request, str(pk)), request.POST.get("action", "")
        if not self.has_change_permission(request, endpoint):
            raise PermissionDenied
        if endpoint is None or name not in (*endpoint_actions.LABELS, "reveal"):
            raise Http404
        # Keep the query string, which holds the filters of the list that the user came from.
        page, target = (
            reverse(f"{self.admin_site.name}:webhook_batch_webhookendpoint_{view}", args=[pk])
            + f"?{request.GET.urlencode()}" * bool(request.GET)
            for view in ("change", "act")
        )
        if name != "reveal":
            confirmation_page = endpoint_actions.perform(
                self, request, name, [endpoint], back=page, target=target
            )
            return confirmation_page or HttpResponseRedirect(page)
        if not (endpoint.is_unreadable or endpoint.uses_ed25519):  # Or no secret is shown.
            audit.record(current_hub(), endpoint.record, "read_secret")
        self.log_change(request, endpoint, "Showed the secret.")
        context = {"title": f"Secret of {endpoint}", "endpoint": endpoint, "back": page}
        template = "admin/webhook_batch/webhookendpoint/secret.html"
        return TemplateResponse(
            request, template, {**self.admin_site.each_context(request), **context}
        )

    def _add_health(self, request: HttpRequest, endpoints: Sequence[WebhookEndpoint]) -> None:
        """Attach each endpoint's health to it for display, and warn of any sending-side fault."""
        verdict = surveys.recent(current_hub()).verdict
        for fault in verdict.faults:
            text = sentences(verdict.headline, fault.message, fault.fix)
            self.message_user(request, text, messages.WARNING)
        for endpoint, endpoint_health in zip(
            endpoints, health_of(endpoints, staff=True), strict=True
        ):
            vars(endpoint)["loaded_health"] = surveys.in_light_of(verdict, endpoint_health)
