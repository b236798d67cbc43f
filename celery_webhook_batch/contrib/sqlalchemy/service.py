"""Public functions for managing a tenant's endpoints and portal access with SQLAlchemy."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from datetime import timedelta

from sqlalchemy.orm import Session, scoped_session

from ...base.encoding import AppId
from ...hub.core import current_hub
from ...hub.tenants.access import Access
from ...hub.tenants.audit import acting_as
from ...hub.tenants.links import Grant
from ...hub.tenants.service import TenantWebhooks
from .sessions import sync_session
from .wiring import connector_of

__all__ = ["TenantWebhooks", "acting_as", "in_transaction", "portal_link"]


def in_transaction(session: Session | scoped_session[Session]) -> AbstractContextManager[None]:
    """Return a context manager in which `TenantWebhooks` and `history` calls use `session`.

    Their changes are then committed or rolled back with the session's transaction. Raises
    `ConfigurationError` if the session's database is not the one that workers read.
    """
    return connector_of(current_hub()).joining(sync_session(session))


def portal_link(
    tenant: AppId | Access,
    *,
    expires: timedelta | float = timedelta(hours=1),
    read_only: bool = False,
    language: str | None = None,
    actor: object = None,
    event_types: Iterable[str] | None = None,
) -> str:
    """Return a signed URL, under `webhook_batch_portal_url`, that opens the tenant's portal.

    Anyone who has the link can act as the tenant until it expires or `TenantWebhooks.revoke_links`
    is called. `expires` is a `timedelta` or a number of seconds. With `read_only`, the visitor can
    change nothing. `language` sets the portal's language.

    `actor` names the visitor in the audit log, and anyone who has the link can read it. With
    `event_types`, the visitor can only read the events of those types. In place of the tenant you
    can pass an `Access`. Raises `InvalidEvent` if the link would not fit in a cookie.

    Raises `ConfigurationError` if `webhook_batch_portal_url` or `webhook_batch_secret_key` is
    unset.
    """
    return current_hub().link(Grant.of(tenant, expires, read_only, language, actor, event_types))
