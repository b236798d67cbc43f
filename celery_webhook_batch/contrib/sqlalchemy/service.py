"""What a tenant, or staff on its behalf, can do."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from sqlalchemy.orm import Session, scoped_session

from ...base.encoding import AppId
from ...hub.tenants.links import Grant
from ...hub.tenants.service import RecordService
from .database import connection_of, joining
from .engines import refuse_another_database
from .sessions import sync_session
from .wiring import current_hub


class TenantWebhooks(RecordService):
    """One tenant's endpoints and events. Each call commits, unless it is `in_transaction`.

    The messages of `NotFound`, `LimitReached`, `WrongState` and `InvalidEndpoint` are for the
    customer. Those of other errors are not. With `staff`, no limit applies.
    """

    def __init__(self, tenant: AppId, *, staff: bool = False) -> None:
        super().__init__(current_hub(), tenant, staff=staff)


@contextmanager
def in_transaction(session: Session | scoped_session[Session]) -> Iterator[None]:
    """Make the calls of `TenantWebhooks` and `history` a part of the session's transaction."""
    own, database = sync_session(session), current_hub().store.db
    with joining(own):
        refuse_another_database(connection_of(own), database.engine, database.aside)
        yield


def portal_link(
    tenant: AppId,
    *,
    expires: timedelta | float = timedelta(hours=1),
    read_only: bool = False,
    language: str | None = None,
) -> str:
    """Under `portal_url`. Whoever has it is that tenant until it expires or is withdrawn."""
    return current_hub().link(Grant.of(tenant, expires, read_only, language))
