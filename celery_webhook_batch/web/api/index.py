"""The response at the API's root URL, which points to the documentation and to authentication."""

import json

from ...config.settings import Settings
from ..http_messages import WebResponse
from ..portal.paths import PATHS
from .authentication import security_scheme


def index(settings: Settings, root: str) -> WebResponse:
    """Return the response that says how to authenticate, and where the API's reference is.

    `root` is the API's address. Anyone can get this response without an API key, so it reveals
    nothing about tenants or event types.
    """
    has_page = settings.api_url and settings.portal_url
    body = {
        "title": f"{settings.product_name or ''} Webhooks".strip(),
        "authentication": security_scheme(settings)["description"]
        if settings.api_tenant
        else "This API offers only polling. Send a polling endpoint's secret as a bearer token.",
        "keys_url": settings.api_keys_url,
        "reference_url": f"{settings.portal_url}{PATHS['api']}" if has_page else None,
        "openapi_url": f"{root}openapi.json" if settings.api_tenant else None,
        "endpoints_url": f"{root}endpoints" if settings.api_tenant else None,
    }
    return WebResponse(200, json.dumps(body, indent=2), {"Content-Type": "application/json"})
