"""The portal's static pages: the event types, how to verify a request, and the stylesheet."""

from ...base.language import tr
from ...config.catalogue import allows
from ...hub.endpoints.formats import guides
from ..http_messages import WebResponse
from ..stale_notes import stale_notes
from . import plan_limits
from .field_tables import field_tables
from .page_request import PageRequest
from .visit import Visit
from .wording import anchor_of, names_of, paragraphs_of, pretty


def stylesheet(page_request: PageRequest) -> WebResponse:
    """Serve the portal's CSS.

    The CSS is a template, so that an application can override it and needs no static files.
    """
    return css_response(page_request.project.render("webhook_batch/portal/portal.css", {}))


def css_response(body: str) -> WebResponse:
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
            "is_outside_plan": not allows(visit.plan.event_types, event_type.name),
            "stale_notes": stale_notes(event_type),
            "tables": field_tables(event_type.schema),
            "example": pretty(event_type.example),
            "schema": pretty(event_type.schema),
        }
        for event_type in visit.settings.catalogue.values()
        if allows(visit.service.access.event_types, event_type.name)
    ]
    return visit.render(
        "catalogue",
        section="catalogue",
        types=types,
        is_complete=bool(visit.settings.allowed_types),
        plan_note="" if visit.is_limited else plan_limits.types_text(visit.plan),
    )


def verifying(visit: Visit) -> WebResponse:
    """Show the page that explains how a receiver verifies and reads webhook requests.

    The request formats that the page covers depend on the tenant's endpoints. If one of those
    endpoints has a public key, the example code has that endpoint's id and key. A tenant with
    only polling endpoints gets no requests, so the page then only points to those endpoints.
    """
    endpoints, wanted = visit.service.endpoints(), visit.page_request.query.last("endpoint")
    names = names_of(visit, endpoints)
    pollers = [endpoint for endpoint in endpoints if endpoint.polls and not endpoint.staff_owned]
    formats = [endpoint.format_name for endpoint in endpoints if endpoint.url]
    format_guides = guides(visit.settings, formats) if formats or not pollers else []
    keys = visit.public_keys()
    example = wanted if wanted in keys else next(iter(keys), "")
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
        endpoint_id=example or "ep_…",
        public_key=keys.get(example, "whpk_…"),
    )
