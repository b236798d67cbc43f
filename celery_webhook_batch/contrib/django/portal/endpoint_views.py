"""The pages about endpoints."""

import uuid
from datetime import timedelta

from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils import timezone

from ....config import catalogue
from ....errors import WrongState
from ....hub import actions, formats
from .. import fates
from ..forms import as_json, masked
from ..models import WebhookEndpoint
from ..project import current_hub
from ..service import LimitReached, NotFound, health_of
from .access import Visit, page
from .event_views import with_fates
from .forms import PortalEndpointForm, RecoverForm, event_types


def _back_to(app_id: str) -> HttpResponse:
    return redirect("webhook_portal:endpoint", app_id)


@page("GET")
def home(visit: Visit) -> HttpResponse:
    endpoints = visit.service.endpoints()
    rows = list(zip(endpoints, health_of(endpoints, staff=False), strict=True))
    return visit.render("home", rows=rows)


@page("GET")
def detail(visit: Visit, app_id: str) -> HttpResponse:
    return _detail(visit, app_id)


def _detail(visit: Visit, app_id: str, **context: object) -> HttpResponse:
    endpoint, its_health = visit.service.endpoint(app_id), visit.service.health(app_id)
    settings = current_hub().settings
    offered = (
        {} if visit.read_only else actions.offered(settings, endpoint, its_health, staff=False)
    )
    recovery = endpoint.recoveries.order_by("-pk").first()
    left = recovery.remaining() if recovery else 0
    latest = fates.for_a_page(visit.service.events(), tenant=None, app_id=app_id, state=None)
    context.setdefault(
        "recover_form", RecoverForm(initial={"since": timezone.now() - timedelta(days=1)})
    )
    return visit.render(
        "endpoint",
        endpoint=endpoint,
        address=endpoint.origin
        if visit.read_only or endpoint.is_unreadable
        else masked(endpoint.url).partition("?")[0],
        health=its_health,
        guide=formats.guide(settings, endpoint.format_name),
        filter=as_json(endpoint.filter),
        actions={name: one for name, one in offered.items() if name not in actions.SECRET_ACTIONS},
        secret_actions={name: offered[name] for name in actions.SECRET_ACTIONS if name in offered},
        may_send=endpoint.enabled and not (visit.read_only or its_health.is_held_by_staff),
        types=[one for one in event_types() if catalogue.matches(endpoint.event_types, one.name)],
        recovery=recovery and {"total": recovery.total, "done": max(recovery.total - left, 0)},
        events=with_fates(latest[:5], endpoint),
        **context,
    )


@page("GET", "POST", for_writers=True)
def edit(visit: Visit, app_id: str | None = None) -> HttpResponse:
    service = visit.service
    endpoint = (
        service.readable_endpoint(app_id) if app_id else WebhookEndpoint(tenant=service.tenant)
    )
    form = PortalEndpointForm(visit.request.POST or None, instance=endpoint)
    if form.is_valid():
        try:
            if app_id:
                service.update(app_id, **form.changes)
                visit.tell("Saved.")
            else:
                key = form.cleaned_data["idempotency_key"]
                added = service.create(idempotency_key=key, **form.changes)
                is_signed = (
                    formats.guide(current_hub().settings, added.format_name).signature != "none"
                )
                visit.tell(
                    "The endpoint was added." + " Give its secret to your receiver." * is_signed
                )
                app_id = added.app_id
        except (LimitReached, ValidationError) as error:
            form.add_error(None, getattr(error, "messages", str(error)))
        else:
            return _back_to(app_id)
    return visit.render("edit", form=form, app_id=app_id)


@page("POST")
def secret(visit: Visit, app_id: str) -> HttpResponse:
    visit.service.readable_endpoint(app_id)
    return _detail(visit, app_id, shows_secret=True)


@page("POST")
def send_test(visit: Visit, app_id: str) -> HttpResponse:
    try:
        answer = visit.service.send_test(app_id, visit.request.POST.get("event_type"))
    except (WrongState, LimitReached) as error:
        visit.tell(str(error), is_problem=True)
        return _back_to(app_id)
    return _detail(visit, app_id, answer=answer)


@page("POST")
def recover(visit: Visit, app_id: str) -> HttpResponse:
    def start() -> str:
        total = visit.service.recover(app_id, **form.cleaned_data).total
        if not total:
            return "There is nothing to send from that time."
        return f"{actions.count_of_events(total)} will be sent, oldest first." + actions.when_sent(
            visit.service, app_id
        )

    form = RecoverForm(visit.request.POST)
    if form.is_valid() and form.cleaned_data["since"] > timezone.now():
        form.add_error("since", "Choose a time in the past.")
    if form.errors:
        return _detail(visit, app_id, recover_form=form)
    visit.attempt(start)
    return _back_to(app_id)


@page("GET", "POST", for_writers=True)
def act(visit: Visit, app_id: str, name: str) -> HttpResponse:
    endpoint, action = visit.service.endpoint(app_id), actions.ACTIONS.get(name)
    if action is None or action.is_for_staff:
        raise NotFound("There is no such page.")
    if visit.request.method != "POST":
        return visit.render(
            "confirm",
            endpoint=endpoint,
            label=action.label,
            warning=actions.warning(current_hub().settings, name, [endpoint]),
            once=uuid.uuid4().hex,
        )
    if actions.is_confirmed_first(current_hub(), visit.request.POST.get("once")):
        visit.attempt(lambda: action.run(visit.service, app_id))
    else:
        visit.tell(actions.DONE_ALREADY)
    return _back_to(app_id)


@page("GET", "POST", for_writers=True)
def delete(visit: Visit, app_id: str) -> HttpResponse:
    def erase() -> str:
        visit.service.delete(app_id)
        return "The endpoint was deleted."

    endpoint = visit.service.endpoint(app_id)
    if visit.request.method == "POST":
        visit.attempt(erase)
        return redirect("webhook_portal:home")
    backlog = visit.service.health(app_id).backlog
    warning = f"This erases its history, with {backlog}. It cannot be undone."
    return visit.render("confirm", endpoint=endpoint, label="Delete", warning=warning)
