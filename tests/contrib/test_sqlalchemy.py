import asyncio

import pytest
from celery.exceptions import SoftTimeLimitExceeded
from sqlalchemy import create_engine, event, text
from sqlalchemy.exc import IntegrityError, PendingRollbackError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from celery_webhook_batch import BufferUnavailable, ConfigurationError, flush_app
from celery_webhook_batch.contrib.sqlalchemy import (
    abuffer_event,
    abuffer_events,
    buffer_event,
    buffer_events,
)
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


def test_redis_down_raises_at_the_call_and_rolls_a_commit_back(session, site):
    session.add(Order())
    buffer_event(session, "acme", 1)
    site.redis.kill()
    with pytest.raises(BufferUnavailable):
        buffer_event(session, "globex", 2)
    with pytest.raises(BufferUnavailable, match="not committed"):
        session.commit()
    assert session.query(Order).count() == 0
    with pytest.raises(PendingRollbackError):
        session.commit()
    session.rollback()
    session.commit()


def test_redis_down_after_the_commit_fails_nothing_and_keeps_the_order(session, site, sent):
    event.listen(session.get_bind(), "commit", lambda _: site.redis.kill(), once=True)
    session.add(Order())
    buffer_event(session, "acme", 1)
    session.commit()
    site.redis.start()  # Redis has lost the prepared events.
    buffer_event(session, "acme", 2)
    session.commit()
    assert sent() == [1, 2]


def test_a_commit_that_the_database_refuses_leaves_nothing_in_doubt(session, site):
    session.execute(text("PRAGMA foreign_keys = ON"))
    session.execute(text("CREATE TABLE line (id REFERENCES orders DEFERRABLE INITIALLY DEFERRED)"))
    session.execute(text("INSERT INTO line VALUES (99)"))
    buffer_event(session, "acme", 1)
    with pytest.raises(IntegrityError), session:
        session.commit()
    assert site.redis.client.keys() == []


def test_events_are_prepared_before_the_commit_however_it_comes(session, site, sent):
    prepared = []
    event.listen(
        session.get_bind(), "commit", lambda _: prepared.append(site.redis.client.zcard(key))
    )
    event.listen(
        session, "before_commit", lambda _: buffer_event(session, "acme", "late"), once=True
    )
    key = site.runtime.scripts.keys.of_kind("acme", b"prepared-at")
    session.add(Order())
    buffer_event(session, "acme", 1)
    session.commit()
    with session.begin():
        session.add(Order())
        session.begin_nested()  # And never released.
        buffer_event(session, "acme", 2)
    assert (prepared, sent()) == ([2, 1], [1, "late", 2])


class Routed(Session):
    def get_bind(self, mapper=None, **_):
        return self.info["binds"][mapper.class_]


@pytest.mark.parametrize("touched", ["before", "after"])
@pytest.mark.parametrize(
    "make", [lambda binds: Session(binds=binds), lambda binds: Routed(info={"binds": binds})]
)
def test_a_session_bound_by_class_to_a_connections_transaction_is_refused(
    session, sent, make, touched
):
    def use(joined):
        joined.add(Order())
        if touched == "before":
            joined.flush()
        buffer_event(joined, "acme", 1)
        joined.commit()

    with session.get_bind().connect() as connection, connection.begin() as outer:
        with make({Order: connection}) as joined, pytest.raises(ConfigurationError, match="joined"):
            use(joined)
        outer.close()
    assert sent() == []


def test_an_async_session_follows_its_transaction_and_never_blocks_the_loop(site, relay, sent):
    site.configure(redis_url=relay.url).app()

    async def main():
        loop = asyncio.get_running_loop()
        # Redis is reached only if the loop gets to run meanwhile.
        relay.fault = lambda chunk: asyncio.run_coroutine_threadsafe(
            asyncio.sleep(0), loop
        ).result()
        engine = create_async_engine("sqlite+aiosqlite://")
        async with AsyncSession(engine) as session:
            await session.execute(text("SELECT 1"))
            await abuffer_event(session, "acme", "rolled back")
            await session.rollback()
            await run_example("async_orders.py")["cancel"](session, 7)
            async with session.begin():
                await abuffer_events(session, "acme", [1, 2], ordering_key=7)
            with pytest.raises(ConfigurationError, match="async form, such as .*abuffer_event"):
                buffer_event(session, "acme", 3)
        await engine.dispose()
        relay.fault = lambda chunk: None

    asyncio.run(main())
    assert sent() == [{"type": "order.cancelled", "id": 7}, 1, 2]


def test_a_session_inside_a_connections_transaction_is_refused(session, sent):
    with session.get_bind().connect() as connection:
        with Session(connection) as independent:
            independent.execute(text("SELECT 1"))
            buffer_event(independent, "acme", 1)
            independent.commit()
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


def test_a_savepoint_left_open_in_another_does_not_commit_an_enclosing_one(session, sent):
    outer = session.begin_nested()
    buffer_event(session, "acme", "rolled back")
    with session.begin_nested():
        session.begin_nested()
    outer.rollback()
    buffer_event(session, "acme", 1)
    session.commit()
    assert sent() == [1]


def test_an_interruption_just_after_the_commit_cancels_nothing(session, site, monkeypatch):
    def commit_and_run_out_of_time(connection):
        connection.commit()
        raise SoftTimeLimitExceeded

    session.add(Order(id=1))
    buffer_event(session, "acme", 1)
    monkeypatch.setattr(session.bind.dialect, "do_commit", commit_and_run_out_of_time)
    with pytest.raises(SoftTimeLimitExceeded):
        session.commit()
    session.rollback()
    assert session.get(Order, 1)
    assert site.redis.client.keys("*:prepared:acme")


def test_a_cancelled_async_commit_leaves_nothing_in_doubt(site):
    async def cancel_a_commit():
        engine = create_async_engine("sqlite+aiosqlite://")
        async with AsyncSession(engine) as session:
            await abuffer_event(session, "acme", 1)
            site.redis.client.client_pause(500)
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(session.commit(), 0.1)
        await engine.dispose()

    site.app()
    asyncio.run(cancel_a_commit())  # It ends only once its threads have.
    assert site.redis.client.keys("*:prepared*") == []
