"""What a tenant, or staff on its behalf, can do."""

from contextlib import AbstractContextManager
from datetime import timedelta

from sqlalchemy.orm import Session, scoped_session

from ...base.encoding import AppId
from ...hub.core import current_hub
from ...hub.tenants.links import Grant
from ...hub.tenants.service import TenantWebhooks
from .sessions import sync_session
from .wiring import connector_of

__all__ = ["TenantWebhooks", "in_transaction", "portal_link"]


def in_transaction(session: Session | scoped_session[Session]) -> AbstractContextManager[None]:
    """Make the calls of `TenantWebhooks` and `history` a part of the session's transaction."""
    return connector_of(current_hub()).joining(sync_session(session))


def portal_link(
    tenant: AppId,
    *,
    expires: timedelta | float = timedelta(hours=1),
    read_only: bool = False,
    language: str | None = None,
) -> str:
    """Under `portal_url`. Whoever has it is that tenant until it expires or is withdrawn."""
    return current_hub().link(Grant.of(tenant, expires, read_only, language))
