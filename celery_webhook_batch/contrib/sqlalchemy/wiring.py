"""Makes the hub of a SQLAlchemy project: its store, its mail, its signal and its links."""

import logging
from functools import partial
from typing import cast

from sqlalchemy import inspect

from ...base.text import some_of
from ...config.settings import Settings
from ...errors import ConfigurationError
from ...hub.core import Hub
from ...hub.endpoints.record import EndpointRecord
from ...hub.mail.mails import Mail
from ...hub.tenants.links import Grant
from ...runtime.celery_apps import find_celery_app
from ...runtime.core import Runtime, runtime_for
from .database import HOW_TO_ADD, Database
from .engines import own_engine
from .signals import endpoint_disabled
from .store import SqlAlchemyStore

logger = logging.getLogger(__name__)


class SqlAlchemyHub(Hub):
    store: SqlAlchemyStore

    def problems(self) -> list[tuple[str, str]]:
        """A query shows only what it misses itself, so this looks at every table."""
        missing, engine = [], self.store.db.engine
        renamed = engine.get_execution_options().get("schema_translate_map") or {}
        with self.reaching():
            inspector = inspect(engine)
            for table in self.store.t.all:
                schema = renamed.get(table.schema, table.schema)
                if not inspector.has_table(table.name, schema):
                    missing.append(table.fullname)
                    continue
                found = {one["name"] for one in inspector.get_columns(table.name, schema)}
                missing += [f"{table.fullname}.{one}" for one in table.c.keys() if one not in found]
        if missing:
            return [(f"The database lacks {some_of(missing)}.", HOW_TO_ADD)]
        return super().problems()


def make_hub(runtime: Runtime) -> SqlAlchemyHub:
    settings = runtime.settings
    if (engine := own_engine(settings.database)) is not settings.database:
        runtime.on_close.append(engine.dispose)
    store = SqlAlchemyStore(Database(engine), settings.encryption_keys)
    return SqlAlchemyHub(
        runtime, store, partial(_mail, settings), _tell_of_disabling, partial(_link, settings)
    )


def current_hub() -> SqlAlchemyHub:
    runtime = runtime_for(find_celery_app())
    if runtime.settings.database is None:
        raise ConfigurationError(
            "Set webhook_batch_database to the URL or the Engine of the database that has the "
            "webhook tables."
        )
    return cast(SqlAlchemyHub, runtime.hub)


def signing_keys(settings: Settings) -> list[str]:
    if not settings.secret_key:
        raise ConfigurationError("The portal and its links need webhook_batch_secret_key.")
    return [settings.secret_key]


def _link(settings: Settings, grant: Grant) -> str:
    from ...web.signing import token_of  # Only the portal needs its library.

    token = token_of(signing_keys(settings), grant)
    if not settings.portal_url:
        raise ConfigurationError("A link needs webhook_batch_portal_url for its address.")
    return f"{settings.portal_url}enter/?token={token}"


def _mail(settings: Settings, endpoint: EndpointRecord, mail: Mail) -> None:
    if settings.mailer:
        settings.mailer(endpoint.notify_email, mail.subject, mail.text)
    else:
        logger.warning("No mail about app %r was sent: set webhook_batch_mailer.", endpoint.app_id)


def _tell_of_disabling(endpoint: EndpointRecord) -> None:
    endpoint_disabled.send(
        sender=endpoint.app_id, endpoint=endpoint, reason=endpoint.disabled_reason
    )
