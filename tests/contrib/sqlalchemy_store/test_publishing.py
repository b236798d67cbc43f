"""`publish` in a caller's session."""

import asyncio
import time
from contextlib import suppress

import pytest
from sqlalchemy import NullPool, create_engine, event, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from celery_webhook_batch import ConfigurationError, recover
from celery_webhook_batch.contrib.sqlalchemy import (
    TenantWebhooks,
    apublish,
    apublish_many,
    history,
    in_transaction,
    publish,
    publish_many,
)
from celery_webhook_batch.testing import capture_events

from .helpers import Base, Order, deliver

DRIVERS = {
    "sqlite": ["pysqlite", "aiosqlite"],
    "postgresql": ["psycopg", "psycopg2", "pg8000", "asyncpg", "psycopg_async"],
    "mysql": ["pymysql", "mysqlconnector", "aiomysql", "asyncmy"],
}


def test_only_a_commit_sends_and_it_announces_once(site, session, make_endpoint):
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


def test_it_flushes_nothing_and_works_from_a_flush(site, engine, make_endpoint):
    make_endpoint()
    session = scoped_session(sessionmaker(engine))
    session.add(order := Order())
    publish(session, "a", 1, tenant="t", idempotency_key="k")
    assert (order.id, list(session.new)) == (None, [order])
    event.listen(session(), "after_flush", lambda its, _: publish(its, "a", 2, tenant="t"))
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
            getattr(connection, end)()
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
        own = create_async_engine(url)
        async with AsyncSession(own) as session:
            await apublish(session, "a", "dropped", tenant="t")
            await session.rollback()
            for _ in range(2):
                await apublish(session, "a", value, tenant="t", idempotency_key=value)
            await apublish_many(session, [("a", {"other": n}) for n in range(3)], tenant="t")
            await session.commit()
        await own.dispose()

    make_endpoint(), make_endpoint(path="/filtered", filter={"other": 1})
    for driver in (drivers := DRIVERS[engine.name]):
        url = engine.url.set(drivername=f"{engine.name}+{driver}")
        if url.get_dialect().is_async:
            asyncio.run(in_async_session(url, driver))
        else:
            site.configure(database=url).app()  # Workers use it too.
            with Session(own := create_engine(url)) as session, session.begin():
                for _ in range(2):
                    publish(session, "a", driver, tenant="t", idempotency_key=driver)
                publish_many(session, [("a", {"other": n}) for n in range(3)], tenant="t")
            own.dispose()
        deliver(site)
        assert len(history.attempts(history.events(text=driver)[0])) == 1
    assert [one for one in deliver(site, "/") if isinstance(one, str)] == drivers
    assert deliver(site, "/filtered") == [{"other": 1}] * len(drivers)


def test_the_event_loop_runs_while_the_commit_waits_for_redis(site, engine, relay, make_endpoint):
    def hold_up(_):
        """Until the loop has gone round, which it cannot if this call is on it."""
        before, deadline = len(turns), time.monotonic() + 1
        while len(turns) == before and time.monotonic() < deadline:
            time.sleep(0.005)
        moved.append(len(turns) > before)

    async def count_turns():
        while True:
            turns.append(await asyncio.sleep(0.001))

    async def main():
        counting = asyncio.create_task(count_turns())
        own = create_async_engine(
            engine.url.set(drivername=f"{engine.name}+{DRIVERS[engine.name][-1]}")
        )
        async with AsyncSession(own) as session, session.begin():
            await apublish(session, "a", 1, tenant="t")
        counting.cancel()
        await own.dispose()

    make_endpoint()
    turns, moved, relay.fault = [], [], hold_up
    site.configure(redis_url=f"redis://127.0.0.1:{relay.port}").app()
    asyncio.run(main())
    assert set(moved) == {True}


def test_an_open_transaction_locks_no_endpoint(site, engine, session, make_endpoint):
    endpoint, store = make_endpoint(), site.runtime.hub.store
    publish(session, "a", 1, tenant="t")
    if engine.name == "sqlite":  # A writer has the whole database there.
        session.commit()
    with store.atomic():
        assert store.lock_endpoints([endpoint.app_id], wait=False) == [endpoint]


def test_a_call_makes_the_same_few_queries_for_any_number_of_endpoints(
    engine, session, make_endpoint
):
    def queries(tenant):
        made.clear()
        publish(session, "a", {"n": 1}, tenant=tenant)
        session.commit()
        return len(made)

    make_endpoint("one")
    for _ in range(30):
        make_endpoint("many", filter={"n": 1})
    made = []
    event.listen(engine, "before_execute", note := lambda *_: made.append(1))
    assert queries("one") == queries("many") <= 5
    event.remove(engine, "before_execute", note)


def test_capturing(site, session, make_endpoint):
    endpoint = make_endpoint(format="slack")
    site.redis.stop()
    with capture_events() as captured:
        publish(session, "a", "dropped", tenant="t")
        session.rollback()
        publish(session, "a", 1, tenant="t")
        publish(session, "a", 2, tenant="nobody")
        session.commit()
    assert [one["data"] for one in captured.published()] == [1, 2]
    assert [(one.app_id, one.json()["text"]) for one in captured.requests()] == [
        (endpoint.app_id, "a")
    ]
    assert history.events() == []


def test_a_session_of_another_database_is_refused(tmp_path):
    with (
        Session(create_engine(f"sqlite:///{tmp_path}/other")) as session,
        pytest.raises(ConfigurationError, match="Correct webhook_batch_database"),
    ):
        publish(session, "a", 1, tenant="t")


def test_so_is_one_of_another_database_on_the_same_server(engine):
    other = {"postgresql": "template1", "mysql": "mysql", "sqlite": f"{engine.url.database}2"}[
        engine.name
    ]
    with (
        Session(create_engine(engine.url.set(database=other), poolclass=NullPool)) as session,
        pytest.raises(ConfigurationError, match="Correct webhook_batch_database"),
    ):
        publish(session, "a", 1, tenant="t")


def test_it_goes_by_the_endpoints_as_they_are_and_not_as_the_session_first_saw_them(
    site, session, make_endpoint
):
    removed, changed = make_endpoint(), make_endpoint(event_types=["other"])
    session.execute(text("SELECT * FROM webhook_batch_webhookendpoint")).all()
    added = make_endpoint()
    TenantWebhooks("t").delete(removed.app_id)
    TenantWebhooks("t").update(changed.app_id, event_types=[])
    with in_transaction(session):
        own = make_endpoint()
    event_id = publish(session, "a", 1, tenant="t")
    session.commit()
    assert site.runtime.hub.store.states(event_id).keys() == {
        added.app_id,
        changed.app_id,
        own.app_id,
    }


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
