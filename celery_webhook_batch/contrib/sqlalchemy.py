"""Events that are part of a SQLAlchemy session's transaction."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from sqlalchemy import Connection
from sqlalchemy.event import listens_for
from sqlalchemy.orm import Session, SessionTransaction, scoped_session

from ..base.encoding import AppId
from ..buffer import Append
from ..errors import ConfigurationError
from ..intake.entry import Intake, intake_for
from ..intake.sink import Admissions, Sink, commit_all
from ..runtime.celery_apps import find_celery_app

_KEY = "celery_webhook_batch"


@dataclass
class _Pending:
    admissions: Admissions = field(default_factory=Admissions)
    #: For the transaction, and for each savepoint that is open in it.
    held: dict[SessionTransaction | None, list[tuple[Sink, Append]]] = field(default_factory=dict)
    committed: bool = False
    #: The session works inside a connection's transaction, whose commit it never sees.
    joined: bool = False


def buffer_event(
    session: Session | scoped_session[Session],
    app_id: AppId,
    event: object,
    *,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
) -> None:
    """Serialise an event now, and store it if and when `session` commits."""
    intake = intake_for(find_celery_app())
    _hold(session, intake, intake.encode_one(app_id, event, idempotency_key, ordering_key))


def buffer_events(
    session: Session | scoped_session[Session],
    app_id: AppId,
    events: Iterable[object],
    *,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
) -> None:
    """The same for many events."""
    intake = intake_for(find_celery_app())
    _hold(session, intake, intake.encode_many(app_id, events, idempotency_key, ordering_key))


def _innermost(session: Session) -> SessionTransaction | None:
    return session.get_nested_transaction() or session.get_transaction()


def _hold(given: object, intake: Intake, append: Append) -> None:
    session = given() if isinstance(given, scoped_session) else given
    if not isinstance(session, Session):
        raise ConfigurationError(
            f"The first argument must be a Session, not {type(given).__name__}. "
            "With an AsyncSession, await abuffer_event after the commit."
        )
    if not append.events:
        return
    transaction = _innermost(session) or session.begin()
    pending: _Pending = session.info.setdefault(_KEY, _Pending())
    if pending.joined and intake.is_live:
        raise ConfigurationError(
            "This Session has joined a Connection's transaction, whose commit it cannot see. "
            "Call celery_webhook_batch.buffer_event after the commit."
        )
    if pending.committed:  # The caller is an after_commit listener.
        intake.store(append)
    else:
        pending.admissions.admit(intake, append)
        pending.held.setdefault(transaction, []).append((intake, append))


@listens_for(Session, "after_transaction_create")
def _after_create(session: Session, transaction: SessionTransaction) -> None:
    bind = session.bind
    if transaction.parent is None and isinstance(bind, Connection) and bind.in_transaction():
        session.info[_KEY] = _Pending(joined=session.join_transaction_mode != "control_fully")


# First in line, so that a listener that raises cannot lose events.
@listens_for(Session, "after_commit", insert=True)
def _after_commit(session: Session) -> None:
    pending: _Pending = session.info.setdefault(_KEY, _Pending())
    savepoint = session.get_nested_transaction()
    items = pending.held.pop(_innermost(session), [])
    if savepoint is None:
        pending.committed = True
        commit_all(items)
    else:
        outer = savepoint.parent
        while outer and outer.parent and not outer.nested:
            outer = outer.parent
        pending.held.setdefault(outer, []).extend(items)


@listens_for(Session, "after_transaction_end")
def _after_end(session: Session, transaction: SessionTransaction) -> None:
    if transaction.parent is None:
        session.info.pop(_KEY, None)
    elif pending := session.info.get(_KEY):
        pending.held.pop(transaction, None)
