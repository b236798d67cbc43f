"""The pages that show endpoints."""

import shlex
from datetime import datetime, timedelta
from typing import Any

from ...base.language import tr, tr_count
from ...base.text import sentences
from ...config import catalogue, parsing
from ...hub.endpoints.formats import Guide, guide
from ...hub.endpoints.record import EndpointRecord
from ...hub.endpoints.verification import needs_approval
from ...hub.jobs import recovering
from ...hub.records import State
from ...hub.search import excerpts
from ...hub.search.search_terms import Query
from ...hub.status import health
from ...hub.status.health import Health
from ...hub.tenants.service import at_most
from .. import actions
from ..form_fields import as_json
from ..http_messages import WebResponse
from . import charts, forms
from .visit import Visit
from .wording import MEANINGS, address_of, badge_of, capitalised, counts_of, event_rows, names_of

#: These buttons stand beside the events that they are about.
_LEFT_BEHIND = ("recover", "replay")
_LEFT_STATES: tuple[State, ...] = ("not_sent", "set_aside")


def home(visit: Visit) -> WebResponse:
    endpoints = visit.service.endpoints()
    names, healths = names_of(visit, endpoints), health.of(visit.hub, endpoints, staff=False)
    rows = [
        {
            "name": names[one.app_id],
            "url": visit.url("endpoint", app_id=one.app_id),
            "address": address_of(visit, one) if one.description else "",
            "types": ", ".join(one.event_types) or tr("All event types"),
            "news": sentences(its.why, its.what_next) if its.why else "",
            "badge": badge_of(its),
            "counts": [count for count in counts_of(visit, one.app_id, its) if count["url"]],
        }
        for one, its in zip(endpoints, healths, strict=True)
    ]
    most = at_most(visit.service.most_endpoints)
    poll_url = visit.settings.api_url and visit.url("add", kind="poll")
    return visit.render("home", rows=rows, most=most, add_url=visit.url("add"), poll_url=poll_url)


def secret(visit: Visit, app_id: str) -> WebResponse:
    """A page of its own address, so that the browser can go back to it."""
    return detail(visit, app_id, secret=visit.service.readable_endpoint(app_id).secret)


def detail(
    visit: Visit, app_id: str, *, secret: str = "", recover_form: Any = None, status: int = 200
) -> WebResponse:
    service = visit.service
    endpoint, its_health = service.endpoint(app_id), service.health(app_id)
    its_guide, buttons = (
        guide(visit.settings, endpoint.format_name),
        _buttons(visit, endpoint, its_health),
    )
    oldest = {state: visit.hub.store.first_published(app_id, state) for state in _LEFT_STATES}
    may_send = endpoint.enabled and not (visit.read_only or its_health.is_held_by_staff)
    gets_requests = not (endpoint.polls or endpoint.is_unverified)
    latest = service.events(endpoint=app_id, limit=5, length=excerpts.READ)
    pages = ("endpoint", "edit", "delete", "secret", "test", "recover", "skip")
    return visit.render(
        "endpoint",
        status,
        name=names_of(visit, service.endpoints())[app_id],
        app_id=app_id,
        address="" if endpoint.polls and not endpoint.description else address_of(visit, endpoint),
        links={page: visit.url(page, app_id=app_id) for page in pages}
        | {"events": visit.url("events", endpoint=app_id)},
        health=its_health,
        badge=badge_of(its_health),
        counts=counts_of(visit, app_id, its_health),
        facts=_facts(endpoint, its_guide),
        refused=_refused(visit, app_id, its_health),
        buttons=[
            one
            for name, one in buttons.items()
            if name not in (*actions.SECRET_ACTIONS, *_LEFT_BEHIND)
        ],
        left_behind=_left_behind(visit, app_id, its_health, oldest["not_sent"], buttons),
        may_send=may_send,
        gets_requests=gets_requests,
        may_test=may_send and gets_requests,
        challenge_url=_is_challenged(visit, endpoint) and f"{visit.url('verifying')}#challenge",
        test_types=[
            one.name
            for one in (visit.settings.event_types or {}).values()
            if catalogue.matches(endpoint.event_types, one.name)
        ],
        recovery=_recovery(visit, app_id),
        recover_fields=list(map(forms.shown, recover_form or _recover_form(visit, oldest))),
        zone=visit.local(visit.hub.store.now()).tzname(),
        activity=visit.settings.history and gets_requests and charts.of(visit, app_id),
        key=None if visit.read_only else _key(visit, endpoint, its_guide, secret, buttons),
        events=event_rows(visit, latest, app_id, Query()),
    )


def _is_challenged(visit: Visit, endpoint: EndpointRecord) -> bool:
    return endpoint.is_unverified and not needs_approval(visit.settings, endpoint)


def _buttons(visit: Visit, endpoint: EndpointRecord, its: Health) -> dict[str, dict[str, Any]]:
    offered = {} if visit.read_only else actions.offered(visit.settings, endpoint, its, staff=False)
    labels = {name: tr(action.label) for name, action in offered.items()}
    if "catch-up" in labels and its.not_sent:
        labels["catch-up"] = tr_count(
            "Enable, and send the {count} missed event first",
            "Enable, and send the {count} missed events first",
            its.not_sent,
        )
    elif "catch-up" in labels and its.not_sent == 0:  # It may yet miss some before the click.
        labels["catch-up"] = tr("Enable")
        del labels["enable"]
    return {
        name: {
            "label": label,
            "url": visit.url("act", app_id=endpoint.app_id, name=name),
            "asks_first": bool(offered[name].warning),
            "is_usual": name in ("catch-up", "resume", "verify"),
        }
        for name, label in labels.items()
    }


def _facts(endpoint: EndpointRecord, its_guide: Guide) -> list[dict[str, str]]:
    is_batched = endpoint.envelope is not False and its_guide.can_batch
    rate = endpoint.rate_limit if endpoint.rate_limit and parsing.rate(endpoint.rate_limit) else ""
    facts = {
        tr("Event types"): ", ".join(endpoint.event_types) or tr("All"),
        tr("Filter"): as_json(endpoint.filter),
        tr("Format"): its_guide.label,
        tr("Requests"): ""
        if endpoint.polls
        else tr("Batches")
        if is_batched
        else tr("Single events"),
        tr("Rate limit"): rate if "/" in rate or not rate else f"{rate}/s",
    }
    return [{"label": label, "text": text} for label, text in facts.items() if text]


def _refused(visit: Visit, app_id: str, its: Health) -> dict[str, Any] | None:
    if not its.refuses_one_event:
        return None
    event_id = its.refused_event_id or ""
    found = visit.service.events(text=event_id, limit=1, length=excerpts.READ)
    return {"id": event_id, "events": event_rows(visit, found, app_id, Query())}


def _left_behind(
    visit: Visit, app_id: str, its: Health, missed_since: datetime | None, buttons: dict[str, Any]
) -> list[dict[str, Any]]:
    found = []
    if its.not_sent and missed_since:
        headline = tr_count(
            "{count} event was not sent. It is from {time}.",
            "{count} events were not sent. The oldest is from {time}.",
            its.not_sent,
            time=visit.time(missed_since),
        )
        found.append(("not_sent", headline, buttons.get("recover")))
    if its.has_set_aside:
        count = its.set_aside or its.at_least.set_aside
        headline = tr_count(
            "{count} event is set aside.",
            "{count} events are set aside.",
            count,
            count=its.set_aside_text,
        )
        found.append(("set_aside", capitalised(headline), buttons.get("replay")))
    return [
        {
            "headline": headline,
            "meaning": tr(MEANINGS[state]),
            "url": visit.url("events", endpoint=app_id, state=state),
            "buttons": [button] if button else [],
        }
        for state, headline, button in found
    ]


def _recover_form(visit: Visit, oldest: dict[State, datetime | None]) -> Any:
    now = visit.hub.store.now()
    since = min(filter(None, oldest.values()), default=now - timedelta(days=1))
    return forms.recover_form(
        None, *(visit.local(one).replace(tzinfo=None) for one in (since, now))
    )


def _recovery(visit: Visit, app_id: str) -> dict[str, Any] | None:
    """An event may have been erased instead of delivered, so it counts only those that were not."""
    last = visit.hub.store.last_recovery(app_id)
    if last is None:
        return None
    total, remaining, refused = recovering.progress(visit.hub, last)
    had = tr_count(
        "The last recovery was for {count} event.",
        "The last recovery was for {count} events.",
        total,
    )
    waits = tr_count("{count} is still waiting.", "{count} are still waiting.", remaining)
    again = tr_count(
        "{count} was not accepted.",
        "{count} were not accepted.",
        refused,
    )
    return {
        "text": sentences(
            had,
            waits if remaining else "",
            again if refused else "",
            "" if remaining or refused else tr("None is left."),
        ),
        "is_running": bool(remaining),
        "done": str(total - remaining),
        "total": str(total),
    }


def _key(
    visit: Visit, endpoint: EndpointRecord, its_guide: Guide, secret: str, buttons: dict[str, Any]
) -> dict[str, Any] | None:
    if its_guide.signature == "none" and not (endpoint.polls or _is_challenged(visit, endpoint)):
        return None
    rotation = ""
    if end := endpoint.old_secrets_end:
        until = tr("The old secret is used too until {time}.", time=visit.time(end))
        rotation = sentences(until, "" if endpoint.polls else its_guide.rotation_note)
    anchor = "public-key" if endpoint.uses_ed25519 else its_guide.name
    return {
        "is_public": endpoint.uses_ed25519,
        "text": endpoint.public_key or secret,
        "rotation": rotation,
        "curl": endpoint.polls and _curl(visit, secret),
        "guide_url": f"{visit.url('verifying', endpoint=endpoint.app_id)}#{anchor}",
        "buttons": [buttons[name] for name in actions.SECRET_ACTIONS if name in buttons],
    }


def _curl(visit: Visit, secret: str) -> str:
    address = shlex.quote(f"{visit.settings.api_url or 'https://…/'}poll")
    return (
        f"curl {address} \\\n"
        f'  -H "Authorization: Bearer {secret or "$SECRET"}" \\\n'
        "  -H 'Content-Type: application/json' \\\n"
        "  -d '{\"ack\": null}'"
    )
