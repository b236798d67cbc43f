"""The pages that explain, and change nothing."""

from ...base.language import tr
from ...hub.endpoints.formats import guides
from ..http_messages import WebResponse
from .visit import Screen, Visit
from .wording import pretty


def stylesheet(screen: Screen) -> WebResponse:
    """A template, so that a project can override it and needs no static files."""
    body = screen.project.render("webhook_batch/portal/portal.css", {})
    headers = {"Content-Type": "text/css; charset=utf-8", "Cache-Control": "max-age=300"}
    return WebResponse(200, body, headers)


def catalogue(visit: Visit) -> WebResponse:
    types = [
        {
            "name": one.name,
            "description": tr(one.description),
            "example": pretty(one.example),
            "schema": pretty(one.schema),
        }
        for one in (visit.settings.event_types or {}).values()
    ]
    return visit.render("catalogue", section="catalogue", types=types)


def verifying(visit: Visit) -> WebResponse:
    """The example for a public key has the values of an endpoint that uses one, if there is any."""
    endpoints, wanted = visit.service.endpoints(), visit.screen.query.one("endpoint")
    found = guides(visit.settings, (one.format_name for one in endpoints))
    with_keys = [one for one in endpoints if one.uses_ed25519]
    example = min(with_keys, key=lambda one: one.app_id != wanted, default=None)
    return visit.render(
        "verifying",
        section="verifying",
        guides=found,
        has_several=len(found) > 1,
        takes_public_keys=any(one.signature == "standard" for one in found),
        is_challenged=visit.settings.verify_urls,
        endpoint_id=example.app_id if example else "ep_…",
        public_key=example.public_key if example else "whpk_…",
    )
