"""The setup that the Flask and FastAPI versions of the portal and the API share."""

from functools import partial

from ...hub.core import current_hub
from ...web import jinja
from ...web.http_messages import Project
from .service import TenantWebhooks
from .wiring import signing_keys


def project() -> Project:
    """Return what the portal and the API need to serve a request.

    That is access to the webhook tables, the tenants' limits, the signing keys and a Jinja2
    renderer.
    """
    hub = current_hub()
    render = partial(jinja.render, hub.settings.portal_templates)
    return Project(
        hub,
        TenantWebhooks,
        partial(signing_keys, hub.settings),
        render,
        partial(jinja.render, None),
    )
