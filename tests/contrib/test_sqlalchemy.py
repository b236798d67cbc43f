import pytest
from sqlalchemy import create_engine, event, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from celery_webhook_batch import BufferUnavailable, ConfigurationError, flush_app, signals
from celery_webhook_batch.contrib.sqlalchemy import buffer_event, buffer_events
from celery_webhook_batch.testing import capture_events
from tests.support.docs import run_example


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)


@pytest.fixture
def session(site):
    site.app()
    engine = create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with Session(engine) as session:
        yield session
    engine.dispose()


@pytest.fixture
def sent(site):
    return lambda: flush_app("acme") or site.receiver.events()


def test_only_a_commit_sends(session, sent):
    for end in (session.rollback, session.close):
        buffer_event(session, "acme", "dropped")
        end()
    buffer_events(session, "acme", [1, 2])
    assert sent() == []
    session.commit()
    session.commit()
    assert sent() == [1, 2]


def test_savepoints(session, sent):
    session.execute(text("SELECT 1"))
    buffer_event(session, "acme", 1)
    outer = session.begin_nested()
    with session.begin_nested():
        buffer_event(session, "acme", "released into one that is rolled back")
    outer.rollback()
    with session.begin_nested():
        buffer_event(session, "acme", 2)
    assert sent() == []
    session.begin_nested()
    buffer_event(session, "acme", 3)
    session.commit()
    assert sent() == [1, 2, 3]


def test_calls_from_listeners_and_a_listener_that_raises(session, sent):
    event.listen(session, "after_flush", lambda *_: buffer_event(session, "acme", "flushed"))
    event.listen(session, "after_commit", lambda _: buffer_event(session, "acme", "committed"))
    event.listen(session, "after_commit", lambda _: 1 / 0)
    session.add(Order())
    with pytest.raises(ZeroDivisionError):
        session.commit()
    assert sent() == ["flushed", "committed"]


def test_redis_down_raises_at_the_call_and_not_at_the_commit(session, site, listen):
    dropped = listen(signals.event_dropped)
    buffer_event(session, "acme", 1)
    site.redis.kill()
    with pytest.raises(BufferUnavailable):
        buffer_event(session, "globex", 2)
    session.commit()
    assert [one["event"] for one in dropped] == [1]


def test_a_session_inside_a_connections_transaction_is_refused(session, sent):
    with session.get_bind().connect() as connection:
        with Session(connection) as own:
            own.execute(text("SELECT 1"))
            buffer_event(own, "acme", 1)
            own.commit()
        with connection.begin(), Session(connection) as joined:
            with pytest.raises(ConfigurationError, match="joined a Connection"):
                buffer_event(joined, "acme", 2)
            with capture_events() as captured:
                buffer_event(joined, "acme", 3)
                joined.commit()
    assert (sent(), captured.events()) == ([1], [3])


def test_a_forgotten_session_is_explained(session):
    with pytest.raises(ConfigurationError, match="must be a Session"):
        buffer_event("acme", "acme", 1)


def test_the_docs_example_under_capture(session):
    with capture_events() as captured:
        run_example("orders.py")["place"](session, Order())
    assert captured == [("acme", {"type": "order.placed", "id": 1})]
