"""`publish` in a caller's session."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from threading import Event

import pytest
from sqlalchemy import NullPool, create_engine, event
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from celery_webhook_batch import ConfigurationError, DatabaseUnavailable, recover
from celery_webhook_batch.contrib.sqlalchemy import (
    TenantWebhooks,
    apublish,
    apublish_many,
    history,
    in_transaction,
    publish,
    publish_many,
)
from celery_webhook_batch.hub.store import events
from celery_webhook_batch.testing import capture_events
from harness.relay import Relay
from tests.hub.support import needs_row_locks

from .helpers import Base, Order, deliver, in_autocommit

DRIVERS = {
    "sqlite": ["pysqlite", "aiosqlite"],
    "postgresql": ["psycopg", "psycopg2", "pg8000", "asyncpg", "psycopg_async"],
    "mysql": ["pymysql", "mysqlconnector", "aiomysql", "asyncmy"],
}


def test_only_a_commit_sends_and_it_schedules_one_flush(site, session, make_endpoint):
    make_endpoint()
    for end in (session.rollback, session.close):
        publish(session, "a", "dropped", tenant="t")
        end()
    publish(session, "a", 1, tenant="t")
    with suppress(ZeroDivisionError), session.begin_nested():
        publish(session, "a", "dropped", tenant="t", idempotency_key="k")
        raise ZeroDivisionError
    with session.begin_nested():
        first = publish(session, "a", 2, tenant="t", idempotency_key="k")
    assert publish(session, "a", "a repeat", tenant="t", idempotency_key="k") == first
    publish_many(session, [("a", 3), ("b", 4)], tenant="t")
    assert (site.queued(), deliver(site)) == ([], [])
    session.commit()
    assert (len(site.queued()), deliver(site)) == (1, [1, 2, 3, 4])


def test_publish_does_not_flush_the_session_and_works_during_its_flush(site, engine, make_endpoint):
    make_endpoint()
    session = scoped_session(sessionmaker(engine))
    session.add(order := Order())
    publish(session, "a", 1, tenant="t", idempotency_key="k")
    assert (order.id, list(session.new)) == (None, [order])
    event.listen(
        session(), "after_flush", lambda flushing, _: publish(flushing, "a", 2, tenant="t")
    )
    session.commit()
    session.remove()
    assert (len(site.queued()), deliver(site)) == (1, [1, 2])


@pytest.mark.parametrize("mode", ["conditional_savepoint", "create_savepoint"])
def test_a_session_that_joins_an_outer_transaction(site, engine, make_endpoint, mode):
    make_endpoint()
    for value, end in [("dropped", "rollback"), (1, "commit")]:
        with engine.connect() as connection:
            connection.execute(Order.__table__.insert())
            with Session(connection, join_transaction_mode=mode) as session:
                publish(session, "a", value, tenant="t")
                session.commit()
            assert site.queued() == []
            before_the_end = time.time()
            getattr(connection, end)()
    # The flush was scheduled before the commit, so it must not start at once.
    assert site.flush_starts()[0] >= before_the_end + site.runtime.settings.delay - 0.001
    assert (len(site.queued()), deliver(site)) == (1, [1])


def test_redis_being_down_fails_neither_the_call_nor_the_commit(site, session, make_endpoint):
    make_endpoint()
    site.redis.stop()
    publish(session, "a", 1, tenant="t")
    session.commit()
    site.redis.start()
    assert (recover(), len(site.queued()), deliver(site))[1:] == (1, [1])


def test_every_driver(site, engine, make_endpoint):
    async def in_async_session(url, value):
        new_engine = create_async_engine(url)
        async with AsyncSession(new_engine) as session:
            await apublish(session, "a", "dropped", tenant="t")
            await session.rollback()
            await session.run_sync(use_the_service, value)
            for _ in range(2):
                await apublish(session, "a", value, tenant="t", idempotency_key=value)
            await apublish_many(session, [("a", {"other": n}) for n in range(3)], tenant="t")
            await session.commit()
        await new_engine.dispose()

    def use_the_service(session, tenant):
        """Pass credentials, JSON, times and booleans through the driver, and read them back."""
        with in_transaction(session):
            endpoint = make_endpoint(tenant, headers={"X-Key": "k"}, enabled=False)
            publish_many(session, [("a", 1), ("a", 2)], tenant=tenant)
            service = TenantWebhooks(tenant, staff=True)
            assert (service.endpoints(), service.enable(endpoint.app_id, catch_up=True)) == (
                [endpoint],
                2,
            )
            assert (
                len(
                    service.events(
                        words="2", since=endpoint.created_at, state="waiting", limit=9, length=99
                    )
                )
                == 1
            )
            service.delete(endpoint.app_id)

    make_endpoint(), make_endpoint(path="/filtered", filter={"other": 1})
    for driver in (drivers := DRIVERS[engine.name]):
        url = engine.url.set(drivername=f"{engine.name}+{driver}")
        if url.get_dialect().is_async:
            asyncio.run(in_async_session(url, driver))
        else:
            site.configure(database=url).app()  # Workers use it too.
            with Session(new_engine := create_engine(url)) as session, session.begin():
                use_the_service(session, driver)
                for _ in range(2):
                    publish(session, "a", driver, tenant="t", idempotency_key=driver)
                publish_many(session, [("a", {"other": n}) for n in range(3)], tenant="t")
            new_engine.dispose()
        deliver(site)
        assert len(history.attempts(history.events(text=driver)[0])) == 1
    assert [value for value in deliver(site, "/") if isinstance(value, str)] == drivers
    assert deliver(site, "/filtered") == [{"other": 1}] * len(drivers)


def test_the_event_loop_runs_while_the_commit_waits_for_redis(site, engine, relay, make_endpoint):
    def hold_up(_):
        """Block until the event loop has run again, which it cannot if this call is on the loop."""
        before, deadline = len(loop_runs), time.monotonic() + 1
        while len(loop_runs) == before and time.monotonic() < deadline:
            time.sleep(0.005)
        moved.append(len(loop_runs) > before)

    async def count_loop_runs():
        while True:
            loop_runs.append(await asyncio.sleep(0.001))

    async def main():
        counting = asyncio.create_task(count_loop_runs())
        new_engine = create_async_engine(
            engine.url.set(drivername=f"{engine.name}+{DRIVERS[engine.name][-1]}")
        )
        async with AsyncSession(new_engine) as session, session.begin():
            await apublish(session, "a", 1, tenant="t")
        counting.cancel()
        await new_engine.dispose()

    make_endpoint()
    loop_runs, moved, relay.fault = [], [], hold_up
    site.configure(redis_url=f"redis://127.0.0.1:{relay.port}").app()
    asyncio.run(main())
    assert set(moved) == {True}


def test_an_open_transaction_locks_no_endpoint(site, engine, session, make_endpoint):
    endpoint, store = make_endpoint(), site.runtime.hub.store
    publish(session, "a", 1, tenant="t")
    if engine.name == "sqlite":  # In SQLite, a writer locks the whole database.
        session.commit()
    with store.atomic():
        assert store.lock_endpoints([endpoint.app_id], wait=False) == [endpoint]


def test_a_call_makes_the_same_few_queries_for_any_number_of_endpoints(
    engine, session, make_endpoint
):
    def queries(tenant):
        statements.clear()
        publish(session, "a", {"n": 1}, tenant=tenant)
        session.commit()
        return len(statements)

    make_endpoint("one")
    for _ in range(30):
        make_endpoint("many", filter={"n": 1})
    statements = []
    event.listen(engine, "before_cursor_execute", note := lambda *_: statements.append(1))
    assert 3 <= queries("one") == queries("many") <= 6  # Two are for the savepoint.
    event.remove(engine, "before_cursor_execute", note)


def test_capturing(site, session, make_endpoint):
    endpoint = make_endpoint(format="slack")
    site.redis.stop()
    with capture_events() as captured:
        publish(session, "a", "dropped", tenant="t")
        session.rollback()
        publish(session, "a", 1, tenant="t")
        publish(session, "a", 2, tenant="nobody")
        session.commit()
    assert [published["data"] for published in captured.published()] == [1, 2]
    [request] = captured.requests()
    assert (request.app_id, request.json()["text"].splitlines()[1]) == (endpoint.app_id, "a")
    assert history.events() == []


def test_a_session_of_another_database_is_refused(tmp_path):
    with (
        Session(create_engine(f"sqlite:///{tmp_path}/other")) as session,
        pytest.raises(ConfigurationError, match="Correct webhook_batch_database"),
    ):
        publish(session, "a", 1, tenant="t")


def test_a_session_of_another_database_on_the_same_server_is_refused(engine):
    other = {"postgresql": "template1", "mysql": "mysql", "sqlite": f"{engine.url.database}2"}[
        engine.name
    ]
    with (
        Session(create_engine(engine.url.set(database=other), poolclass=NullPool)) as session,
        pytest.raises(ConfigurationError, match="Correct webhook_batch_database"),
    ):
        publish(session, "a", 1, tenant="t")


def test_a_call_that_times_out_leaves_its_key_unused(site, engine, make_endpoint, monkeypatch):
    def hang(body):
        reached.set()
        released.wait(30)
        return search_text(body)

    async def main():
        new_engine = create_async_engine(
            engine.url.set(drivername=f"{engine.name}+{DRIVERS[engine.name][-1]}")
        )
        async with AsyncSession(new_engine) as session, session.begin():
            await session.execute(Order.__table__.insert())
            call = partial(apublish, session, "a", "x" * 40_000, tenant="t", idempotency_key="k")
            task = asyncio.create_task(call())
            await asyncio.to_thread(reached.wait, 30)
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(task, 0.01)
            released.set()
            event_id = await call()
        await new_engine.dispose()
        return event_id

    make_endpoint()
    reached, released, search_text = Event(), Event(), events.search_text_of_published
    monkeypatch.setattr(events, "search_text_of_published", hang)
    assert [asyncio.run(main())] == [logged.event_id for logged in history.events()]
    with Session(engine) as session:
        assert (len(deliver(site)), session.query(Order).count()) == (1, 1)


@pytest.mark.parametrize("set_in", ["SQLAlchemy", "the driver"])
def test_a_session_in_autocommit_mode_stores_all_or_none(
    site, engine, make_endpoint, monkeypatch, set_in
):
    make_endpoint()
    with Session(in_autocommit(engine, set_in)) as session:
        with monkeypatch.context() as patch, suppress(TypeError):
            patch.setattr(events, "search_text_of_published", None)
            publish(session, "a", "lost", tenant="t", idempotency_key="k")
        publish(session, "a", 1, tenant="t", idempotency_key="k")
        assert deliver(site) == [1]


def test_a_session_that_reads_from_a_replica_writes_to_the_primary(site, engine, make_endpoint):
    class RoutingSession(Session):
        def get_bind(self, mapper=None, clause=None, **_):
            return engine if self._flushing else replica

    replica = create_engine(engine.url)
    event.listen(replica, "connect", lambda *_: pytest.fail("The replica was used."))
    make_endpoint()
    with RoutingSession() as session, session.begin():
        publish(session, "a", 1, tenant="t")
    assert deliver(site) == [1]


def test_a_tenants_schema_translate_map_does_not_move_our_tables(site, engine, make_endpoint):
    with Session(engine) as session, session.begin():
        session.connection(execution_options={"schema_translate_map": {None: "customer"}})
        with in_transaction(session):
            make_endpoint()
        publish(session, "a", 1, tenant="t")
    assert deliver(site) == [1]


def test_a_test_that_rolls_all_back_can_see_the_requests(engine, make_endpoint):
    with engine.connect() as connection, capture_events() as captured:
        connection.begin()
        with Session(binds={Base: connection}) as session:
            with in_transaction(session):
                make_endpoint(format="cloudevents", envelope=False)
            publish(session, "a", 1, tenant="t")
            session.commit()
        assert captured.requests()[0].json()["data"] == 1
    assert TenantWebhooks("t").endpoints() == []


@needs_row_locks
def test_every_driver_gives_up_on_a_connection_that_hangs(site, engine):
    urls = (engine.url.set(drivername=f"{engine.name}+{name}") for name in DRIVERS[engine.name])
    with Relay(engine.url.port) as relay:
        for url in (url.set(port=relay.port) for url in urls if not url.get_dialect().is_async):
            pure = {"use_pure": True} if "mysqlconnector" in url.drivername else {}
            site.configure(database=create_engine(url, connect_args=pure), database_timeout=1).app()
            assert TenantWebhooks("t").endpoints() == []
            relay.freeze()
            with pytest.raises(DatabaseUnavailable, match="did not answer"):
                TenantWebhooks("t").endpoints()
            assert TenantWebhooks("t").endpoints() == []


@needs_row_locks
def test_new_connections_that_hang_do_not_use_up_the_engines_pool(site, engine):
    with Relay(engine.url.port) as relay:
        small_engine = create_engine(engine.url.set(port=relay.port), pool_size=1, max_overflow=0)
        site.configure(database=small_engine, database_timeout=0.5).app()
        relay.fault = lambda _: "swallow"
        with pytest.raises(DatabaseUnavailable):
            TenantWebhooks("t").endpoints()
        relay.fault = lambda _: None
        site.runtime.hub.store.db.deadlines.seconds = 15
        assert TenantWebhooks("t").endpoints() == []
