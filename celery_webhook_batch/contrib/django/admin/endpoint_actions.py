"""The admin's actions on endpoints, from the list and from an endpoint's page."""

import uuid
from collections.abc import Sequence
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from ....base.text import sentences
from ....errors import WebhookBatchError
from ....hub.core import current_hub
from ....web import actions
from ....web.actions import ACTIONS
from ..models import WebhookEndpoint
from ..service import TenantWebhooks, health_of
from .erasing import selection

#: Test events wait for their answers inside the request, and share this many seconds.
_MOST_TESTS, _TEST_SECONDS = 5, 15


def service_for(endpoint: WebhookEndpoint) -> TenantWebhooks:
    return TenantWebhooks(endpoint.tenant, staff=True)


def perform(
    pages: Any,
    request: HttpRequest,
    name: str,
    chosen: Sequence[WebhookEndpoint],
    *,
    back: str,
    target: str,
) -> HttpResponse | None:
    """Returns a page if the action must be confirmed first, which leads `back` or to `target`."""
    if name == "test":
        _send_tests(pages, request, chosen)
        return None
    action = ACTIONS[name]
    if not actions.is_confirmed_first(current_hub(), request.POST.get("once")):
        pages.message_user(request, actions.DONE_ALREADY)
        return None
    pairs = zip(chosen, health_of(chosen, staff=True), strict=True)
    fitting = [one for one, its in pairs if action.applies(one, its)]
    if fitting and action.warning and "confirmed" not in request.POST:
        warning = actions.warning(current_hub().settings, name, fitting)
        context = {"title": f"{action.label}?", "warning": warning, "label": action.label}
        hidden = [*selection(request), ("once", uuid.uuid4().hex)]
        where = {"endpoints": fitting, "hidden": hidden, "back": back, "target": target}
        return TemplateResponse(
            request,
            "admin/webhook_batch/confirm.html",
            context | where | pages.admin_site.each_context(request),
        )
    results: dict[tuple[str, int], list[WebhookEndpoint]] = {}
    for endpoint in chosen:
        try:
            if endpoint not in fitting:
                raise WebhookBatchError(f"“{action.label}” does not apply, so nothing was done.")
            result = action.run(service_for(endpoint), endpoint.app_id), messages.SUCCESS
            pages.log_change(request, endpoint, f"{action.label}.")
        except WebhookBatchError as error:
            result = str(error), messages.ERROR
        results.setdefault(result, []).append(endpoint)
    for (text, level), endpoints in results.items():
        subject = (
            f"Endpoint {endpoints[0]}" if len(endpoints) == 1 else f"{len(endpoints):,} endpoints"
        )
        pages.message_user(request, f"{subject}: {text}", level)
    return None


def _send_tests(pages: Any, request: HttpRequest, chosen: Sequence[WebhookEndpoint]) -> None:
    if len(chosen) > _MOST_TESTS:
        pages.message_user(request, f"Test at most {_MOST_TESTS} at once.", messages.ERROR)
        return
    for endpoint in chosen:
        try:
            got = service_for(endpoint).send_test(
                endpoint.app_id, timeout=_TEST_SECONDS / len(chosen)
            )
            text = sentences(actions.tested(got), got.response)
            level = messages.SUCCESS if got.delivered else messages.ERROR
            pages.log_change(request, endpoint, "Sent a test event.")
        except WebhookBatchError as error:
            text, level = str(error), messages.ERROR
        pages.message_user(request, f"Endpoint {endpoint}: {text}", level)


def _list_action(name: str, label: str) -> Any:
    def act(pages: Any, request: HttpRequest, chosen: QuerySet[Any]) -> HttpResponse | None:
        here = request.get_full_path()
        return perform(pages, request, name, list(chosen), back=here, target=here)

    act.__name__ = name
    return admin.action(description=label, permissions=["change"])(act)


LABELS = {"test": "Send a test event", **{name: one.label for name, one in ACTIONS.items()}}
LIST_ACTIONS = [_list_action(name, label) for name, label in LABELS.items()]
