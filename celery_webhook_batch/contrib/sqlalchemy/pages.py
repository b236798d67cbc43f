"""What the mounts for Flask and FastAPI share."""

from functools import partial

from ...hub.core import current_hub
from ...web import jinja
from ...web.http_messages import Project
from .service import TenantWebhooks
from .wiring import signing_keys


def project() -> Project:
    hub = current_hub()
    render = partial(jinja.render, hub.settings.portal_templates)
    return Project(hub, TenantWebhooks, partial(signing_keys, hub.settings), render)
