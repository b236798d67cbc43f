"""The admin's actions on endpoints, such as pause and retry, for the list and the change page."""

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
from ....web.outcomes import describe_test
from ..models import WebhookEndpoint
from ..service import TenantWebhooks, health_of

#: Test events are sent while the admin's request waits. These limit how many endpoints are tested
#: at once, and the seconds that all the tests share.
_MAX_TESTS, _TEST_SECONDS = 5, 15


def service_for(endpoint: WebhookEndpoint) -> TenantWebhooks:
    """Return a `TenantWebhooks` with staff rights for the endpoint's tenant."""
    return TenantWebhooks(endpoint.tenant, staff=True)


def perform(
    model_admin: Any,
    request: HttpRequest,
    name: str,
    selected: Sequence[WebhookEndpoint],
    *,
    back: str,
    target: str,
) -> HttpResponse | None:
    """Run the action called `name` on the selected endpoints, and report through admin messages.

    If the action must be confirmed first, return the confirmation page instead of `None`. That page
    posts to the URL `target`, and its Cancel link leads to the URL `back`.
    """
    if name == "test":
        _send_tests(model_admin, request, selected)
        return None
    hub, action = current_hub(), ACTIONS[name]
    if not actions.is_first_confirmation(hub, request.POST.get("once")):
        model_admin.message_user(request, actions.DONE_ALREADY)
        return None
    applicable = [
        endpoint
        for endpoint, health in zip(selected, health_of(selected, staff=True), strict=True)
        if name in actions.offered(hub.settings, endpoint, health, staff=True)
    ]
    if applicable and action.warning and "confirmed" not in request.POST:
        warning = actions.warning(hub.settings, name, applicable)
        context = {"title": f"{action.label}?", "warning": warning, "label": action.label}
        hidden = [*_selection(request), ("once", uuid.uuid4().hex)]
        confirmation = {"endpoints": applicable, "hidden": hidden, "back": back, "target": target}
        return TemplateResponse(
            request,
            "admin/webhook_batch/confirm.html",
            context | confirmation | model_admin.admin_site.each_context(request),
        )
    results: dict[tuple[str, int], list[WebhookEndpoint]] = {}
    for endpoint in selected:
        try:
            if endpoint not in applicable:
                raise WebhookBatchError(f"“{action.label}” does not apply, so nothing was done.")
            result = action.run(service_for(endpoint), endpoint.app_id), messages.SUCCESS
            model_admin.log_change(request, endpoint, f"{action.label}.")
        except WebhookBatchError as error:
            result = str(error), messages.ERROR
        results.setdefault(result, []).append(endpoint)
    for (text, level), endpoints in results.items():
        subject = (
            f"Endpoint {endpoints[0]}" if len(endpoints) == 1 else f"{len(endpoints):,} endpoints"
        )
        model_admin.message_user(request, f"{subject}: {text}", level)
    return None


def _send_tests(
    model_admin: Any, request: HttpRequest, selected: Sequence[WebhookEndpoint]
) -> None:
    if len(selected) > _MAX_TESTS:
        model_admin.message_user(
            request, f"Test at most {_MAX_TESTS} endpoints at once.", messages.ERROR
        )
        return
    for endpoint in selected:
        try:
            attempt = service_for(endpoint).send_test(
                endpoint.app_id, timeout=_TEST_SECONDS / len(selected)
            )
            text = sentences(describe_test(attempt), attempt.response)
            level = messages.SUCCESS if attempt.delivered else messages.ERROR
            model_admin.log_change(request, endpoint, "Sent a test event.")
        except WebhookBatchError as error:
            text, level = str(error), messages.ERROR
        model_admin.message_user(request, f"Endpoint {endpoint}: {text}", level)


def _make_list_action(name: str, label: str) -> Any:
    """Return a Django admin action that runs the endpoint action called `name`."""

    def act(model_admin: Any, request: HttpRequest, selected: QuerySet[Any]) -> HttpResponse | None:
        current_url = request.get_full_path()
        return perform(
            model_admin, request, name, list(selected), back=current_url, target=current_url
        )

    act.__name__ = name
    return admin.action(description=label, permissions=["change"])(act)


LABELS = {"test": "Send a test event", **{name: action.label for name, action in ACTIONS.items()}}
LIST_ACTIONS = [_make_list_action(name, label) for name, label in LABELS.items()]


def _selection(request: HttpRequest) -> list[tuple[str, str]]:
    """Return hidden form fields that repeat the posted admin action and its selected rows."""
    names = ("action", "select_across", "_selected_action")
    return [(name, value) for name in names for value in request.POST.getlist(name)]
