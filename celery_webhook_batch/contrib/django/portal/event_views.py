"""The pages about events."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping

from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.db.models.functions import Left
from django.http import HttpResponse
from django.shortcuts import redirect

from ....hub import actions
from .. import fates, history
from ..models import BatchAttempt, SentBatch, WebhookEndpoint, WebhookEvent
from .access import Visit, page
from .forms import SearchForm
from .reference_views import pretty

_PAGE = 50
#: Characters of a rendered body.
_SHOWN = 20_000


def with_fates(
    events: Iterable[WebhookEvent], endpoint: WebhookEndpoint | None = None
) -> list[tuple[WebhookEvent, list[tuple[tuple[str, str], int]]]]:
    """Each event, with how many of its deliveries are in each state."""
    rows = []
    for event in events:
        states = Counter(
            (one.state, one.get_state_display())
            for one in event.deliveries.all()
            if endpoint is None or one.endpoint_id == endpoint.app_id
        )
        rows.append((event, sorted(states.items())))
    return rows


@page("GET")
def search(visit: Visit) -> HttpResponse:
    service, query = visit.service, visit.request.GET.copy()
    form, rows, older = SearchForm(query, service.endpoints()), [], None
    if form.is_valid():
        filters = {name: value for name, value in form.cleaned_data.items() if value}
        before, app_id, state = (filters.pop(one, None) for one in ("before", "endpoint", "state"))
        endpoint = service.endpoint(app_id) if app_id else None
        if "text" in filters:
            filters["words"] = filters.pop("text")
        events = service.events(**filters).defer("body")
        events = fates.for_a_page(events, tenant=service.tenant, app_id=app_id, state=state)
        found = list(
            (events.filter(pk__lt=service.event(before).pk) if before else events)[: _PAGE + 1]
        )
        rows = with_fates(found[:_PAGE], endpoint)
        if len(found) > _PAGE:
            older = query.copy()
            older["before"] = found[_PAGE - 1].event_id
    return visit.render(
        "events", form=form, events=rows, older=older and older.urlencode(), section="events"
    )


def _rendered(
    attempts: QuerySet[BatchAttempt], endpoints: Mapping[str, WebhookEndpoint]
) -> list[tuple[WebhookEndpoint, str, bool]]:
    """For each endpoint, the start of the last body that a format rendered, and if that is all."""
    rows = attempts.filter(batch__rendered__isnull=False).values_list("batch__app_id", "batch")
    last = SentBatch.objects.filter(pk__in=dict(reversed([*rows[: 10 * _PAGE]])).values())
    starts = last.order_by("pk").values_list("app_id", Left("rendered", _SHOWN + 1))
    return [(endpoints[app_id], text[:_SHOWN], len(text) <= _SHOWN) for app_id, text in starts]


@page("GET")
def detail(visit: Visit, event_id: str) -> HttpResponse:
    service, event = visit.service, visit.service.event(event_id)
    endpoints = {one.app_id: one for one in service.endpoints()}
    own = history.attempts(event).filter(batch__app_id__in=list(endpoints))
    attempts = Paginator(own, _PAGE).get_page(visit.request.GET.get("page"))
    return visit.render(
        "event",
        requests=_rendered(own, endpoints),
        event=event,
        body=pretty(json.loads(event.body)),
        deliveries=event.deliveries.select_related("endpoint").order_by("pk"),
        page=attempts,
        attempts=[
            (one, endpoints[one.batch.app_id], one.error and service.explain(one.error))
            for one in attempts
        ],
        section="events",
    )


@page("POST")
def send_again(visit: Visit, event_id: str, app_id: str) -> HttpResponse:
    def send() -> str:
        visit.service.send_again(event_id, app_id)
        done = f"The event will be sent again. {actions.SAME_EVENT_ID}"
        return done + actions.when_sent(visit.service, app_id)

    visit.attempt(send)
    return redirect("webhook_portal:event", event_id)
