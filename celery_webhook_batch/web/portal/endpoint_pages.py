"""The portal's pages that show endpoints: the list, and each endpoint's own page."""

import json
from typing import Any

from ...base.language import tr, tr_count
from ...base.text import capitalised, sentences
from ...config import catalogue
from ...destinations import KINDS
from ...hub.endpoints.changes import describe_suspension
from ...hub.endpoints.formats import Guide, guide
from ...hub.endpoints.record import EndpointRecord
from ...hub.endpoints.verification import needs_approval
from ...hub.search import excerpts
from ...hub.search.search_terms import Query
from ...hub.status.health import Health
from .. import actions
from ..form_fields import as_json
from ..http_messages import WebResponse
from . import aws_setup, charts, diagnosis, field_choices, past_events, plan_limits
from .visit import Visit
from .wording import (
    address_of,
    anchor_of,
    badge_of,
    counts_of,
    dropped_counts_of,
    event_rows,
    meaning_of,
    names_of,
)

#: Events are "left behind" if they were set aside, or not sent because the endpoint was disabled.
#: The buttons of these actions are shown beside such events, not with the other buttons.
_LEFT_BEHIND_ACTIONS = ("recover", "replay", "dismiss-all")
_POLLING_EXAMPLE = """\
import json, os
from urllib.request import Request, urlopen

url = ADDRESS
headers = {
    "Authorization": "Bearer " + os.environ["WEBHOOK_SECRET"],
    "Content-Type": "application/json",
}
cursor = None
while True:
    body = json.dumps({"ack": cursor}).encode()
    with urlopen(Request(url, body, headers), timeout=30) as response:
        answer = json.load(response)
    if not answer["events"] and not answer["has_more"]:
        break
    for event in answer["events"]:
        print(json.dumps(event), flush=True)
    cursor = answer["cursor"]"""


def home(visit: Visit) -> WebResponse:
    endpoints = visit.service.endpoints()
    names, healths = names_of(visit, endpoints), visit.assess(endpoints)
    unmatched = diagnosis.unmatched_notes(visit, endpoints)
    rows = [
        {
            "name": names[endpoint.app_id],
            "url": visit.url("endpoint", app_id=endpoint.app_id),
            "address": address_of(visit, endpoint) if endpoint.description else "",
            "types": ", ".join(endpoint.event_types)
            or (
                tr("All event types")
                if visit.plan.event_types is None
                else tr("All types in your plan")
            ),
            "lost_types": endpoint.event_types
            and plan_limits.lost_types_note(visit.settings, visit.plan, endpoint),
            "is_staff_owned": endpoint.staff_owned,
            "explanation": _explanation(visit, endpoint_health),
            "unmatched": unmatched.get(endpoint.app_id),
            "badge": badge_of(endpoint_health, is_unmatched=endpoint.app_id in unmatched),
            "counts": [
                count
                for count in counts_of(visit, endpoint.app_id, endpoint_health)
                if count["url"]
            ],
        }
        for endpoint, endpoint_health in zip(endpoints, healths, strict=True)
    ]
    add_urls = {
        kind: visit.url("add", kind=None if kind == "push" else kind)
        for kind in plan_limits.offered_kinds(visit.settings)
        if visit.may("add")
        and (
            visit.is_staff
            or not plan_limits.why_not_add(visit.settings, visit.plan, endpoints, kind)
        )
    }
    return visit.render(
        "home",
        rows=rows,
        most=sentences(*plan_limits.limit_texts(visit.settings, visit.plan)),
        add_url=add_urls.get("push"),
        poll_url=add_urls.get("poll"),
        destination_links=[
            {"url": url, "label": tr(KINDS[kind].add_label)}
            for kind, url in add_urls.items()
            if kind in KINDS
        ],
    )


def _explanation(visit: Visit, endpoint_health: Health) -> str:
    """Return the text that explains an endpoint's state in the list of endpoints.

    For a suspended customer, the suspension is left out of the text, since the page already says
    it.
    """
    if not (why := endpoint_health.why):
        return ""
    if visit.is_suspended and not visit.is_staff:
        why = why.replace(describe_suspension(visit.standing), "").strip()
    return sentences(why, endpoint_health.what_next)


def secret(visit: Visit, app_id: str) -> WebResponse:
    """Show the endpoint's page with its secret revealed.

    This view has its own address, so that the browser's Back button can return to it. The
    answer to a HEAD request has no body, so for that the secret is not read.
    """
    visit.service.readable_endpoint(app_id)
    return detail(visit, app_id, shows_secret=visit.page_request.request.method != "HEAD")


def detail(visit: Visit, app_id: str, *, shows_secret: bool = False) -> WebResponse:
    """Show an endpoint's page: its health, buttons, charts, secret and latest events."""
    service = visit.service
    [endpoint_health] = visit.assess([endpoint := service.endpoint(app_id)])
    format_guide = guide(visit.settings, endpoint.format_name)
    buttons = _buttons(visit, endpoint, endpoint_health)
    may_change = visit.may("change") and visit.manages(endpoint)
    is_held = endpoint_health.is_held_by_staff and not visit.is_staff
    may_send = may_change and endpoint.enabled and not is_held
    gets_requests = not (endpoint.polls or endpoint.is_unverified)
    latest = visit.find_events(endpoint=app_id, limit=5, length=excerpts.MAX_CHARACTERS_READ)
    unmatched = diagnosis.unmatched_notes(visit, [endpoint]).get(app_id)
    subscribed = [
        event_type
        for event_type in visit.settings.catalogue.values()
        if catalogue.matches(endpoint.event_types, event_type.name)
        and catalogue.allows(visit.plan.event_types, event_type.name)
    ]
    pages = ("endpoint", "edit", "delete", "secret", "test", "recover", "skip")
    return visit.render(
        "endpoint",
        name=names_of(visit, service.endpoints())[app_id],
        app_id=app_id,
        address="" if endpoint.polls and not endpoint.description else address_of(visit, endpoint),
        links={page: visit.url(page, app_id=app_id) for page in pages}
        | {"events": visit.url("events", endpoint=app_id)},
        health=endpoint_health,
        badge=badge_of(endpoint_health, is_unmatched=bool(unmatched)),
        unmatched=unmatched,
        lost_types=plan_limits.lost_types_note(visit.settings, visit.plan, endpoint),
        is_staff_owned=endpoint.staff_owned,
        may_change=may_change,
        may_delete=visit.may("delete") and not is_held,
        shows_events=visit.may("view_events"),
        counts=counts_of(visit, app_id, endpoint_health) + dropped_counts_of(visit, app_id),
        facts=_settings_summary(visit, endpoint, format_guide),
        stuck=visit.may("view_events")
        and diagnosis.stuck_context(visit, endpoint, endpoint_health),
        failures=visit.may("view_requests")
        and diagnosis.failures_context(visit, endpoint, endpoint_health),
        buttons=[
            button
            for name, button in buttons.items()
            if name not in (*actions.SECRET_ACTIONS, *_LEFT_BEHIND_ACTIONS)
        ],
        left_behind=_left_behind(visit, endpoint, endpoint_health, buttons),
        dismiss_all=[buttons["dismiss-all"]] if "dismiss-all" in buttons else [],
        may_send=may_send,
        gets_requests=gets_requests,
        may_test=may_send and gets_requests and not visit.is_suspended,
        challenge_url=_is_challenged(visit, endpoint)
        and visit.manages(endpoint)
        and f"{visit.url('verifying')}#challenge",
        test_types=[event_type.name for event_type in subscribed if not event_type.lacks_example],
        deprecated_types=[
            {
                "name": event_type.name,
                "advice": event_type.deprecated,
                "url": f"{visit.url('catalogue')}#{anchor_of(event_type)}",
            }
            for event_type in subscribed
            if event_type.deprecated
        ],
        aws=may_change and _aws_setup(visit, endpoint),
        jobs=past_events.progress_context(visit, app_id),
        activity=visit.settings.history and gets_requests and charts.activity_charts(visit, app_id),
        events=event_rows(visit, latest, app_id, Query()),
        key=_key_context(visit, endpoint, format_guide, buttons, shows_secret=shows_secret),
    )


def _aws_setup(visit: Visit, endpoint: EndpointRecord) -> dict[str, Any] | None:
    """Return the context that shows the AWS policies which the endpoint's destination needs.

    Return `None` if the endpoint does not send to AWS, as with an S3-compatible server elsewhere.
    """
    destination = endpoint.as_destination()
    if not destination or endpoint.chosen_url or endpoint.kind not in visit.settings.destinations:
        return None
    return aws_setup.context(visit, destination.kind, destination.values)


def _is_challenged(visit: Visit, endpoint: EndpointRecord) -> bool:
    """Return whether the endpoint's URL must still answer a challenge request to be verified.

    A chat service cannot answer a challenge, so staff approve its URL instead. The result is
    `False` for such a URL.
    """
    return endpoint.is_unverified and not needs_approval(visit.settings, endpoint)


def _buttons(
    visit: Visit, endpoint: EndpointRecord, endpoint_health: Health
) -> dict[str, dict[str, Any]]:
    """Return the context for `_button.html` of each action that the visitor may take, by name."""
    offered = (
        {}
        if visit.read_only
        else actions.offered(visit.settings, endpoint, endpoint_health, staff=visit.is_staff)
    )
    if visit.may("view_events"):
        offered.pop("skip", None)  # The stuck request is shown with a button of its own.
    labels = {name: tr(action.label) for name, action in offered.items()}
    if "catch-up" in labels and endpoint_health.not_sent:
        labels["catch-up"] = tr_count(
            "Enable, and send the {count} missed event first",
            "Enable, and send the {count} missed events first",
            endpoint_health.not_sent,
        )
    elif "catch-up" in labels and endpoint_health.not_sent == 0:
        # Keep "catch-up" and not "enable", since the endpoint may miss events before the click.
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


def _settings_summary(
    visit: Visit, endpoint: EndpointRecord, format_guide: Guide
) -> list[dict[str, str]]:
    """Return the endpoint's main settings as labels and texts, leaving out the empty settings."""
    is_batched = endpoint.envelope is not False and format_guide.can_batch
    chosen, other_conditions = field_choices.split(visit.settings, endpoint)
    facts = {
        tr("Event types"): ", ".join(endpoint.event_types)
        or (tr("All") if visit.plan.event_types is None else tr("All types in your plan")),
        **{
            event_type: tr_count(
                "Only if this field changed: {fields}",
                "Only if one of these fields changed: {fields}",
                len(fields),
                fields=", ".join(fields),
            )
            for event_type, fields in chosen.items()
        },
        tr("Filter"): as_json(other_conditions),
        tr("Format"): format_guide.label,
        tr("Kind"): tr(KINDS[str(endpoint.kind)].label) if endpoint.has_destination else "",
        tr("Requests"): ""
        if endpoint.polls or endpoint.has_destination
        else tr("Batches")
        if is_batched
        else tr("Single events"),
        tr("Rate limit"): plan_limits.rate_in_force(endpoint),
    }
    return [{"label": label, "text": text} for label, text in facts.items() if text]


def _left_behind(
    visit: Visit,
    endpoint: EndpointRecord,
    endpoint_health: Health,
    buttons: dict[str, Any],
) -> list[dict[str, Any]]:
    """Return up to two summary rows about the endpoint's undelivered events.

    One row counts the events that were published while the endpoint was disabled. The other counts
    the dead letters. A row is left out if it has no events.
    """
    groups, missed_since = [], visit.hub.store.first_published(endpoint.app_id, "not_sent")
    if endpoint_health.not_sent and missed_since:
        headline = tr_count(
            "{count} event was not sent. It is from {time}.",
            "{count} events were not sent. The oldest is from {time}.",
            endpoint_health.not_sent,
            time=visit.format_time(missed_since),
        )
        groups.append(("not_sent", headline, buttons.get("recover")))
    if endpoint_health.has_set_aside:
        count = endpoint_health.set_aside or endpoint_health.at_least.set_aside
        headline = tr_count(
            "{count} event is set aside.",
            "{count} events are set aside.",
            count,
            count=endpoint_health.set_aside_text,
        )
        groups.append(("set_aside", capitalised(headline), buttons.get("replay")))
    return [
        {
            "headline": headline,
            "meaning": meaning_of(state, endpoint),
            "url": visit.url("events", endpoint=endpoint.app_id, state=state),
            "buttons": [button] if button else [],
        }
        for state, headline, button in groups
    ]


def _key_context(
    visit: Visit,
    endpoint: EndpointRecord,
    format_guide: Guide,
    buttons: dict[str, Any],
    *,
    shows_secret: bool,
) -> dict[str, Any] | None:
    """Return the context for `_key.html`, which shows the endpoint's secret or public key.

    Return `None` if the endpoint has no use for either, or the visitor may see neither. The secret
    is read, which the audit log records, only if the page does show it.
    """
    if endpoint.has_destination:
        return None
    public_key = (
        visit.public_keys().get(endpoint.app_id) if visit.read_only else endpoint.public_key
    )
    if not visit.manages(endpoint) or (visit.read_only and not (public_key or endpoint.polls)):
        return None
    if format_guide.signature == "none" and not (endpoint.polls or _is_challenged(visit, endpoint)):
        return None
    rotation = ""
    if end := endpoint.old_secrets_end:
        until = tr("The old secret is used too until {time}.", time=visit.format_time(end))
        rotation = sentences(until, "" if endpoint.polls else format_guide.rotation_note)
    anchor = "public-key" if public_key else format_guide.name
    return {
        "is_public": bool(public_key),
        "text": public_key or (visit.service.secret(endpoint.app_id) if shows_secret else ""),
        "rotation": rotation,
        "poller": endpoint.polls and _polling_example(visit),
        "guide_url": f"{visit.url('verifying', endpoint=endpoint.app_id)}#{anchor}",
        "buttons": [buttons[name] for name in actions.SECRET_ACTIONS if name in buttons],
    }


def _polling_example(visit: Visit) -> str:
    """Return a Python program that fetches and acknowledges a polling endpoint's events."""
    address = json.dumps(f"{visit.settings.api_url or 'https://…/'}poll", ensure_ascii=False)
    return _POLLING_EXAMPLE.replace("ADDRESS", address)
