"""Endpoints, with their live state and the operator's actions."""

from collections.abc import Callable, Sequence
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.defaultfilters import filesizeformat
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.decorators import method_decorator
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST

from .... import operations
from ....base.text import span
from ....errors import WebhookBatchError
from ..models import WebhookEndpoint
from .chart import last_day
from .forms import EndpointForm

#: A ping waits for its answer inside the request.
MAX_PINGS = 5


def _ping(endpoint: WebhookEndpoint) -> str:
    got = operations.ping(endpoint.app_id)
    answer = f"{got.error or f'HTTP {got.status}'} in {got.duration * 1000:.0f} ms. {got.response}"
    if not got.delivered:
        raise WebhookBatchError(answer)
    return answer


def _operation(name: str, done: str) -> Callable[[WebhookEndpoint], str]:
    def run(endpoint: WebhookEndpoint) -> str:
        change = getattr(operations, name)(endpoint.app_id)
        note = " This happens if the attempt in flight fails." if change.deferred else ""
        return done.format(events=change.events) + note

    return run


def _rotate(endpoint: WebhookEndpoint) -> str:
    endpoint.rotate_secret()
    return "It has a new secret. The old one stays valid for 24 hours."


ACTIONS: dict[str, tuple[str, Callable[[WebhookEndpoint], str]]] = {
    "ping": ("Ping", _ping),
    "pause": ("Pause", _operation("pause", "Paused.")),
    "resume": ("Resume", _operation("resume", "Resumed.")),
    "retry": ("Retry now", _operation("retry", "Retrying.")),
    "split": ("Split the stuck batch", _operation("split", "{events} events go one by one.")),
    "skip": ("Skip the stuck batch", _operation("skip", "{events} events are a dead letter.")),
    "replay": ("Replay dead letters", _operation("replay", "Replaying {events} events.")),
    "rotate": ("Rotate the secret", _rotate),
}


def _list_action(name: str) -> Any:
    def act(self: "WebhookEndpointAdmin", request: HttpRequest, chosen: QuerySet[Any]) -> None:
        if name == "ping" and len(chosen) > MAX_PINGS:
            self.message_user(request, f"Ping at most {MAX_PINGS} at once.", messages.ERROR)
            return
        for endpoint in chosen:
            self.perform(request, endpoint, name)

    act.__name__ = name
    return admin.action(description=ACTIONS[name][0], permissions=["change"])(act)


def _live(endpoint: WebhookEndpoint) -> operations.AppStatus | None:
    return getattr(endpoint, "live_status", None)


class WebhookEndpointAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    form = EndpointForm
    actions = list(map(_list_action, ACTIONS))
    list_display = ["address", "tenant", "types", "enabled", "state", "backlog", "last_error"]
    list_filter = ["enabled"]
    search_fields = ["tenant", "description", "=app_id"]
    ordering = ["tenant", "pk"]
    readonly_fields = [
        *("address", "types", "header_names", "app_id", "disabled_reason"),
        *("state", "backlog", "last_error"),
    ]

    @admin.display(description="Endpoint")
    def address(self, endpoint: WebhookEndpoint) -> str:
        return endpoint.origin + (f" ({endpoint.description})" if endpoint.description else "")

    @admin.display(description="Event types")
    def types(self, endpoint: WebhookEndpoint) -> str:
        return ", ".join(endpoint.event_types) or "all"

    @admin.display(description="Headers set")
    def header_names(self, endpoint: WebhookEndpoint) -> str:
        return ", ".join(endpoint.headers) or "none"

    def state(self, endpoint: WebhookEndpoint) -> str:
        if (live := _live(endpoint)) is None:
            return "unknown"
        return f"paused ({live.paused_reason})" if live.paused_reason else live.state

    def backlog(self, endpoint: WebhookEndpoint) -> str | None:
        live = _live(endpoint)
        if not (live and (live.events or live.dead_events)):
            return None
        age = f", oldest {span(live.oldest_age or 0)}" if live.events else ""
        dead = f", {live.dead_events:,} set aside" if live.dead_letters else ""
        return f"{live.events:,} events, {filesizeformat(live.bytes)}{age}{dead}"

    def last_error(self, endpoint: WebhookEndpoint) -> str | None:
        live = _live(endpoint)
        return f"{live.last_error} (attempt {live.attempts})" if live and live.last_error else None

    def lookup_allowed(self, lookup: str, value: Any, request: Any = None) -> bool:
        # By default any field can be filtered in the URL, which spells out a secret by trial.
        return lookup.partition("__")[0] in ("id", "pk", "app_id", "tenant", "enabled")

    def get_readonly_fields(self, request: HttpRequest, obj: WebhookEndpoint | None = None) -> Any:
        return [*self.readonly_fields, *(["tenant"] if obj else [])]

    def get_fieldsets(self, request: HttpRequest, obj: WebhookEndpoint | None = None) -> Any:
        editable = EndpointForm.Meta.fields
        if obj is None:
            return [(None, {"fields": editable})]
        if not self.has_change_permission(request, obj):
            editable = ["tenant", "address", "types", "enabled"]
        reason = ["disabled_reason"] if obj.disabled_reason else []
        return [
            (None, {"fields": [*editable, "header_names"]}),
            ("Delivery", {"fields": ["app_id", *reason, "state", "backlog", "last_error"]}),
        ]

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        if request.method == "GET":
            self._add_live_status(request, list(changelist.result_list))
        return changelist

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        # A callable, so that it is queried only for someone who may see the page.
        return super().changelist_view(request, {"chart": last_day, **(extra_context or {})})

    @method_decorator(sensitive_post_parameters("url", "headers"))
    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return super().changeform_view(request, *args, **kwargs)

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        if endpoint := context.get("original"):
            self._add_live_status(request, [endpoint])
            context["chart"] = last_day(endpoint.app_id)
            context["buttons"] = [(name, label) for name, (label, _) in ACTIONS.items()]
        return super().render_change_form(request, context, *args, **kwargs)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(require_POST(self.action_view))
        own = path("<int:pk>/act/", view, name="webhook_batch_webhookendpoint_act")
        return [own, *super().get_urls()]

    def action_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        endpoint, name = self.get_object(request, str(pk)), request.POST.get("action", "")
        if not self.has_change_permission(request, endpoint):
            raise PermissionDenied
        if endpoint is None or name not in (*ACTIONS, "reveal"):
            raise Http404
        page = reverse(f"{self.admin_site.name}:webhook_batch_webhookendpoint_change", args=[pk])
        if name != "reveal":
            self.perform(request, endpoint, name)
            return HttpResponseRedirect(page)
        self.log_change(request, endpoint, "Showed the secret.")
        context = {"title": f"Secret of {endpoint}", "secret": endpoint.secret, "back": page}
        template = "admin/webhook_batch/webhookendpoint/secret.html"
        return TemplateResponse(
            request, template, {**self.admin_site.each_context(request), **context}
        )

    def perform(self, request: HttpRequest, endpoint: WebhookEndpoint, name: str) -> None:
        if not self.has_change_permission(request, endpoint):
            raise PermissionDenied
        label, run = ACTIONS[name]
        try:
            self.message_user(request, f"Endpoint {endpoint}: {run(endpoint)}", messages.SUCCESS)
        except WebhookBatchError as error:
            self.message_user(request, f"Endpoint {endpoint}: {error}", messages.ERROR)
        else:
            self.log_change(request, endpoint, f"{label}.")

    def _add_live_status(self, request: HttpRequest, endpoints: Sequence[WebhookEndpoint]) -> None:
        try:
            found = operations.statuses(endpoint.app_id for endpoint in endpoints)
        except WebhookBatchError as error:
            self.message_user(request, f"Live state is unknown. {error}", messages.WARNING)
            return
        by_id = {status.app_id: status for status in found}
        for endpoint in endpoints:
            vars(endpoint)["live_status"] = by_id[endpoint.app_id]
