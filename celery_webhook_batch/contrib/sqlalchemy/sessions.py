"""Unwraps the session that a caller passes, and finds the connection on which it writes.

Only this module uses SQLAlchemy's private `_flushing` and, before 2.1, `__binds`.
"""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy import Connection, Table
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session, scoped_session
from sqlalchemy.util import await_only

from ...errors import ConfigurationError

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session

    AnyAsyncSession = AsyncSession | async_scoped_session[AsyncSession]

T = TypeVar("T")

#: Starts each key that this package puts in a session's `info`.
INFO_PREFIX = "celery_webhook_batch"


def sync_session(candidate: object) -> Session:
    """Return the `Session` itself, unwrapping a `scoped_session`, or raise `ConfigurationError`."""
    session = candidate() if isinstance(candidate, scoped_session) else candidate
    if not isinstance(session, Session):
        raise ConfigurationError(
            f"The first argument must be a Session, not {type(candidate).__name__}. "
            "With an AsyncSession, use the function's async form, such as apublish, abuffer_event "
            "or atrack, or use the session's run_sync."
        )
    return session


def as_async_session(candidate: Any) -> Any:
    """Return the `AsyncSession` itself, unwrapping a scoped one, or raise `ConfigurationError`."""
    session = candidate() if hasattr(candidate, "registry") and callable(candidate) else candidate
    if not hasattr(session, "run_sync"):
        raise ConfigurationError(
            f"The first argument must be an AsyncSession, not {type(candidate).__name__}. "
            "With a Session, use the function's plain form, such as publish, buffer_event or track."
        )
    return session


def off_the_loop(session: Session, function: Callable[[], T]) -> T:
    """Call a blocking function and return its result, without blocking an event loop.

    An `AsyncSession` runs synchronous code on its event loop, so in that case the function is moved
    to a thread and awaited. With an ordinary session it is called directly.
    """
    extension = sys.modules.get("sqlalchemy.ext.asyncio")
    if not (extension and extension.async_session(session)):
        return function()
    # The shield lets a cancelled request still confirm the events that it has committed.
    return await_only(asyncio.shield(asyncio.to_thread(function)))


def binds_of(session: Session) -> list[Any]:
    return [*(getattr(session, "binds", None) or vars(session).get("_Session__binds", {})).values()]


def applications_info(session: Session) -> dict[Any, Any]:
    """Return a copy of the session's `info`, without what this package keeps there."""
    return {key: item for key, item in session.info.items() if not str(key).startswith(INFO_PREFIX)}


@contextmanager
def _marked_as_flushing(session: Session) -> Iterator[None]:
    """Make the session's `get_bind` choose the primary database in the block.

    The user's `get_bind` may send everything except the ORM's flush to a replica.
    """
    was_flushing, session._flushing = session._flushing, True
    try:
        yield
    finally:
        session._flushing = was_flushing


def flushing_connection(session: Session, mapper: Any, clause: Any = None) -> Connection:
    """Return the connection that the session's flush would use for a mapper or a statement."""
    with _marked_as_flushing(session):
        bind = session.get_bind(mapper) if mapper else session.get_bind(clause=clause)
    return session.connection({"bind": bind})


def writing_connection(session: Session, table: Table) -> Connection:
    """Return the connection on which the session would insert into the table."""
    try:
        with _marked_as_flushing(session):
            bind = session.get_bind(clause=table.insert())
    except UnboundExecutionError:
        # With `binds={Base: engine}`, SQLAlchemy finds an engine only for a mapped class.
        if len(binds := set(binds_of(session))) != 1:
            raise ConfigurationError(
                "This session has no engine for the webhook tables. Give it a `bind`, or add "
                f'metadata.tables["{table.fullname}"] to its `binds`.'
            ) from None
        bind = binds.pop()
    return session.connection({"bind": bind})
