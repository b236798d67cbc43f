"""Builds the notes and warnings about the URL, event types and filter that a customer enters."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...base.language import number, tr, tr_count
from ...base.text import sentences
from ...config.urls import parse_url
from ...hub.endpoints.recent_matches import RecentMatches, count_recent_matches
from ...hub.endpoints.record import EndpointRecord
from .visit import Visit
from .wording import names_of


def matches_note(
    visit: Visit,
    stored: EndpointRecord | None,
    event_types: Sequence[str],
    wanted: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """Return the form's note on how many recent events the event types and the filter match."""
    tenant = stored.tenant_of_events if stored else visit.service.tenant
    counts = count_recent_matches(visit.hub, tenant, event_types, wanted)
    return {"text": _describe_matches(counts), "is_warning": _matches_nothing(counts)}


def about_url(visit: Visit, stored: EndpointRecord | None) -> str:
    """Return the warnings to show beside the URL of the endpoint that is being edited, or ""."""
    if stored is None or not stored.url:
        return ""
    deliveries_stop = tr(
        "If you change the URL, deliveries stop until the new URL is verified, unless we already "
        "trust its host. Events wait meanwhile."
    )
    return sentences(
        deliveries_stop if visit.settings.verify_urls and not stored.is_unverified else "",
        _about_shared_url(visit, stored),
    )


def after_saving(visit: Visit, old: EndpointRecord | None, saved: EndpointRecord) -> str:
    """Return the warnings about an endpoint that was just saved, or "" if there are none.

    `old` is the endpoint before the edit, or `None` if the endpoint has just been added.
    """
    warnings = []
    if old and old.chosen_url != saved.chosen_url and saved.is_unverified:
        warnings.append(tr("Deliveries are stopped until the new URL is verified."))
    if old is None or old.url != saved.url:
        warnings.append(_about_shared_url(visit, saved))
    if saved.event_types or saved.filter:
        note = matches_note(visit, saved, saved.event_types, saved.filter)
        warnings.append(note["text"] if note["is_warning"] else "")
    return sentences(*warnings)


def _matches_nothing(counts: RecentMatches) -> bool:
    return bool(counts.examined and not counts.matched)


def _describe_matches(counts: RecentMatches) -> str:
    if not counts.examined:
        return tr("No events are stored, so we cannot tell how many would match.")
    if not counts.matched:
        return tr_count(
            "The event types and the filter do not match your latest stored event.",
            "The event types and the filter match none of your latest {count} stored events.",
            counts.examined,
        )
    return tr_count(
        "The event types and the filter match your latest stored event.",
        "The event types and the filter match {matched} of your latest {count} stored events.",
        counts.examined,
        matched=number(counts.matched),
    )


def _about_shared_url(visit: Visit, endpoint: EndpointRecord) -> str:
    """Return a warning if another of the tenant's endpoints has this endpoint's URL, or else ""."""
    if (destination := _origin_and_path(endpoint)) is None:
        return ""
    endpoints = visit.service.endpoints()
    for other in endpoints:
        if other.app_id != endpoint.app_id and _origin_and_path(other) == destination:
            return tr(
                "The endpoint “{name}” has the same URL. An event that both endpoints get is sent "
                "there twice.",
                name=names_of(visit, endpoints)[other.app_id],
            )
    return ""


def _origin_and_path(endpoint: EndpointRecord) -> tuple[str, str] | None:
    """Return the normalised origin and path of the endpoint's URL, or `None` if none is known."""
    if endpoint.polls or endpoint.is_unreadable or endpoint.staff_owned:
        return None
    try:
        url = parse_url(endpoint.url)
    except ValueError:
        return None
    return url.origin, url.target
