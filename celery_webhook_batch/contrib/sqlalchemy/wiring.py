"""Builds the hub for a SQLAlchemy application.

The hub is the object that keeps stored endpoints, the event log and the history in the database.
This module supplies its connections, and its ways to send mail, send signals and make portal links.
"""

import logging
from functools import partial

from ...config.settings import Settings
from ...errors import ConfigurationError
from ...hub.core import DatabaseHub
from ...hub.endpoints.record import EndpointRecord
from ...hub.mail.mails import Mail
from ...hub.store.store import Store
from ...hub.tenants.links import Grant
from ...runtime.core import Runtime
from .connector import SqlAlchemyConnector
from .signals import endpoint_changed, endpoint_disabled
from .table_upgrade import migrate

logger = logging.getLogger(__name__)


def make_hub(runtime: Runtime) -> DatabaseHub:
    settings, connector = runtime.settings, runtime.shared(SqlAlchemyConnector)
    runtime.on_close.append(connector.pool.close)
    hub = DatabaseHub(
        runtime,
        Store(connector, settings),
        partial(_send_mail, settings),
        _send_disabled_signal,
        partial(_make_portal_link, settings),
    )
    hub.migrate, hub.on_changed = partial(migrate, connector), _send_changed_signal
    return hub


def connector_of(hub: DatabaseHub) -> SqlAlchemyConnector:
    return hub.runtime.shared(SqlAlchemyConnector)


def signing_keys(settings: Settings) -> list[str]:
    """Return the keys that sign portal links and cookies, or raise if none is configured."""
    if not settings.secret_key:
        raise ConfigurationError(
            "The portal, its links and the console need webhook_batch_secret_key."
        )
    return [settings.secret_key]


def _make_portal_link(settings: Settings, grant: Grant) -> str:
    from ...web.signing import token_of  # Only the portal needs itsdangerous.

    token = token_of(signing_keys(settings), grant)
    if not settings.portal_url:
        raise ConfigurationError("A link needs webhook_batch_portal_url for its address.")
    return f"{settings.portal_url}enter/?token={token}"


def _send_mail(settings: Settings, endpoint: EndpointRecord, mail: Mail) -> None:
    if settings.mailer:
        settings.mailer(endpoint.notify_email, mail.subject, mail.text)
    else:
        logger.warning(
            "No mail about endpoint %r was sent: set webhook_batch_mailer.", endpoint.app_id
        )


def _send_disabled_signal(endpoint: EndpointRecord) -> None:
    endpoint_disabled.send(
        sender=endpoint.app_id,
        endpoint=endpoint,
        tenant=endpoint.tenant,
        reason=endpoint.disabled_reason,
    )


def _send_changed_signal(tenant: str, app_id: str, action: str, actor: str) -> None:
    endpoint_changed.send(sender=app_id, tenant=tenant, app_id=app_id, action=action, actor=actor)
