"""Builds the sentences with which the portal's pages describe the limits of a tenant's plan."""

from collections.abc import Sequence

from ... import destinations
from ...base.language import tr, tr_count, tr_later
from ...config import catalogue, parsing
from ...config.settings import Settings
from ...hub.endpoints.record import EndpointRecord
from ...hub.endpoints.wanted_events import WantedEvents
from ...hub.tenants.plans import count_own, endpoint_limit_text, has_kind, touches
from ...hub.tenants.records import Plan

KINDS = {"push": tr_later("Endpoint with a URL"), "poll": tr_later("Polling endpoint")} | {
    name: destination.label for name, destination in destinations.KINDS.items()
}
_MOST_TYPES_NAMED = 20


def offered_kinds(settings: Settings) -> list[str]:
    """Return the kinds of endpoint that can be added in the portal.

    "poll" is among them only if the setting `api_url` is set, since polling goes through the API.
    """
    return ["push", *settings.destinations, *["poll"] * bool(settings.api_url)]


def why_not_add(
    settings: Settings, plan: Plan, endpoints: Sequence[EndpointRecord], kind: str
) -> str:
    """Return why the customer cannot add an endpoint of this kind, or "" if they can."""
    if plan.most_endpoints is not None and count_own(endpoints) >= plan.most_endpoints:
        return endpoint_limit_text(plan.most_endpoints)
    return "" if has_kind(plan, kind) else kinds_text(settings, plan)


def kinds_text(settings: Settings, plan: Plan) -> str:
    """Return a sentence that lists the kinds of endpoint that the plan allows.

    Return "" if the plan allows every kind.
    """
    existing = ["push", "poll", *settings.destinations]
    included = [kind for kind in existing if has_kind(plan, kind)]
    if included == existing:
        return ""
    if not included:
        return tr("Your plan does not let you add endpoints.")
    kinds = ", ".join(tr(KINDS[kind]) for kind in included)
    return tr("Your plan lets you add only this kind of endpoint: {kinds}.", kinds=kinds)


def types_text(plan: Plan) -> str:
    """Return a sentence that lists the plan's event types, or "" if the plan allows every type."""
    if plan.event_types is None:
        return ""
    if not plan.event_types:
        return tr("Your plan includes no event types.")
    return tr("Your plan includes these event types: {types}.", types=", ".join(plan.event_types))


def rate_text(plan: Plan) -> str:
    """Return the sentence that gives the plan's rate limit, or "" if it has none."""
    if not plan.rate_limit:
        return ""
    return tr("Your plan limits the requests to each endpoint to {rate}.", rate=plan.rate_limit)


def history_text(settings: Settings, plan: Plan) -> str:
    if not settings.history:
        return tr("Events are kept only until they are delivered.")
    days = plan.history_days or settings.history_days
    return tr_count("Events are kept for {count} day.", "Events are kept for {count} days.", days)


def limit_texts(settings: Settings, plan: Plan) -> list[str]:
    """Return a sentence for each limit that applies. `plan` is from `TenantWebhooks.standing`."""
    most = "" if plan.most_endpoints is None else endpoint_limit_text(plan.most_endpoints)
    texts = (
        most,
        kinds_text(settings, plan),
        types_text(plan),
        rate_text(plan),
        history_text(settings, plan),
    )
    return list(filter(None, texts))


def rate_in_force(endpoint: EndpointRecord) -> str:
    """Return the lower of the endpoint's and the plan's rate limit as text, or "" for no limit."""
    if endpoint.polls or not (rate := endpoint.rate_within_plan) or not parsing.rate(rate):
        return ""
    if rate != endpoint.rate_limit:
        return tr("{rate} (your plan's limit)", rate=rate)
    return rate if "/" in rate else f"{rate}/s"


def lost_types_note(settings: Settings, plan: Plan, endpoint: EndpointRecord) -> str:
    """Return a warning about the event types that the endpoint subscribes to but the plan excludes.

    Return "" if there are none. If the plan excludes every type that a pattern such as `order.*`
    covers, the warning names the pattern. If it excludes only some, the warning names each excluded
    type that is in the catalogue.
    """
    lost = [pattern for pattern in endpoint.event_types if not touches(plan, pattern)]
    wanted, lost_patterns = WantedEvents.of(endpoint), tuple(lost)
    lost += [
        event_type.name
        for event_type in settings.catalogue.values()
        if wanted.is_withheld(event_type.name)
        and not catalogue.allows(lost_patterns, event_type.name)
    ]
    if not lost:
        return ""
    return tr(
        "This endpoint does not get these event types, because your plan does not include them: "
        "{types}.",
        types=", ".join(lost[:_MOST_TYPES_NAMED]) + ", …" * (len(lost) > _MOST_TYPES_NAMED),
    )
