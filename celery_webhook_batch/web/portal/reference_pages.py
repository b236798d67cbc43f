"""The portal's static pages: the event types, how to verify a request, and the stylesheet."""

from ...base.language import tr
from ...hub.endpoints.formats import guides
from ..http_messages import WebResponse
from ..stale_notes import stale_notes
from .field_tables import field_tables
from .visit import PageRequest, Visit
from .wording import anchor_of, names_of, paragraphs_of, pretty


def stylesheet(page_request: PageRequest) -> WebResponse:
    """Serve the portal's CSS.

    The CSS is a template, so that an application can override it and needs no static files.
    """
    body = page_request.project.render("webhook_batch/portal/portal.css", {})
    headers = {"Content-Type": "text/css; charset=utf-8", "Cache-Control": "max-age=300"}
    return WebResponse(200, body, headers)


def catalogue(visit: Visit) -> WebResponse:
    types = [
        {
            "name": event_type.name,
            "description": tr(event_type.description),
            "anchor": anchor_of(event_type),
            "paragraphs": paragraphs_of(event_type),
            "deprecated": event_type.deprecated,
            "stale_notes": stale_notes(event_type),
            "tables": field_tables(event_type.schema),
            "example": pretty(event_type.example),
            "schema": pretty(event_type.schema),
        }
        for event_type in visit.settings.catalogue.values()
    ]
    is_complete = bool(visit.settings.allowed_types)
    return visit.render("catalogue", section="catalogue", types=types, is_complete=is_complete)


def verifying(visit: Visit) -> WebResponse:
    """Show the page that explains how a receiver verifies and reads webhook requests.

    The request formats that the page covers depend on the tenant's endpoints. If one of those
    endpoints has a public key, the example code has that endpoint's id and key. A tenant with
    only polling endpoints gets no requests, so the page then only points to those endpoints.
    """
    endpoints, wanted = visit.service.endpoints(), visit.page_request.query.last("endpoint")
    names, pollers = (
        names_of(visit, endpoints),
        [endpoint for endpoint in endpoints if endpoint.polls],
    )
    formats = [endpoint.format_name for endpoint in endpoints if not endpoint.polls]
    format_guides = guides(visit.settings, formats) if formats or not pollers else []
    with_keys = [endpoint for endpoint in endpoints if endpoint.uses_ed25519]
    example = min(with_keys, key=lambda endpoint: endpoint.app_id != wanted, default=None)
    return visit.render(
        "verifying",
        section="verifying",
        guides=format_guides,
        pollers=[
            {"name": names[poller.app_id], "url": visit.url("endpoint", app_id=poller.app_id)}
            for poller in pollers
        ],
        has_several=len(format_guides) > 1,
        takes_public_keys=any(guide.signature == "standard" for guide in format_guides),
        is_challenged=visit.settings.verify_urls and bool(format_guides),
        endpoint_id=example.app_id if example else "ep_…",
        public_key=example.public_key if example else "whpk_…",
    )
