"""After an error that the caller catches, an event has the fate of the row that came with it."""

import asyncio
import threading
from contextlib import ExitStack, suppress

import pytest
from sqlalchemy import create_engine, event, make_url, text
from sqlalchemy.exc import DBAPIError, IntegrityError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from celery_webhook_batch import flush_app
from celery_webhook_batch.contrib.sqlalchemy import buffer_event
from harness.databases import mariadb, postgres

pytestmark = pytest.mark.slow

POSTGRES = [f"postgresql+{name}" for name in ("psycopg2", "psycopg", "asyncpg", "pg8000")]
POSTGRES += ["postgresql+psycopg_async"]
MYSQL = [f"mysql+{name}" for name in ("pymysql", "mysqlconnector", "aiomysql", "asyncmy")]
SQLITE = ["sqlite+pysqlite", "sqlite+aiosqlite"]


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    """For each kind of database, with a driver that is not async."""
    with ExitStack() as stack:
        servers = {"postgresql+psycopg": postgres(), "mysql+pymysql": mariadb()}
        found = [
            "{0}://{USER}@{HOST}:{PORT}/{NAME}".format(driver, **stack.enter_context(server))
            for driver, server in servers.items()
        ]
        found += [f"sqlite:///{tmp_path_factory.mktemp('sqlite')}/db"]
        yield {url.get_backend_name(): url for url in map(make_url, found)}


@pytest.fixture
def other(urls, driver):
    """A connection beside the one that is tested."""
    engine = create_engine(urls[driver.partition("+")[0]])
    with engine.connect() as connection:
        connection.execute(text("DROP TABLE IF EXISTS orders"))
        connection.execute(text("CREATE TABLE orders (id INT PRIMARY KEY)"))
        connection.commit()
        yield connection
    engine.dispose()


@pytest.fixture
def outcome(site, other, driver):
    """Runs a function in a session and commits. Gives the orders, and the events that are sent."""
    site.app()
    url = other.engine.url.set(drivername=driver)

    def commit(session, work):
        work(session)
        with suppress(DBAPIError):  # pg8000 refuses the commit of a failed transaction.
            session.commit()

    async def in_async_session(work):
        engine = create_async_engine(url)
        async with AsyncSession(engine) as session:
            await session.run_sync(commit, work)
        await engine.dispose()

    def run(work):
        if url.get_dialect().is_async:
            asyncio.run(in_async_session(work))
        else:
            engine = create_engine(url)
            with Session(engine) as session:
                commit(session, work)
            engine.dispose()
        flush_app("acme")
        other.rollback()
        assert site.redis.client.keys("*:prepared*") == []
        orders = other.scalars(text("SELECT id FROM orders WHERE id < 100 ORDER BY id")).all()
        return orders, site.receiver.events()

    return run


def insert(connection, number, verb="INSERT"):
    connection.execute(text(f"{verb} INTO orders VALUES ({number})"))


def place(session, number):
    insert(session, number)
    buffer_event(session, "acme", number)


@pytest.mark.parametrize("driver", POSTGRES + MYSQL + SQLITE)
@pytest.mark.parametrize("in_savepoint", [False, True])
def test_a_caught_integrity_error(outcome, driver, in_savepoint):
    def work(session):
        place(session, 1)
        with suppress(DBAPIError), ExitStack() as stack:
            if in_savepoint:
                stack.enter_context(session.begin_nested())
            insert(session, 1)

    expected = [] if driver in POSTGRES and not in_savepoint else [1]
    assert outcome(work) == (expected, expected)


@pytest.mark.parametrize("driver", SQLITE)
def test_a_conflict_that_rolls_back(outcome, driver):
    def work(session):
        place(session, 1)
        with pytest.raises(IntegrityError):
            insert(session, 1, "INSERT OR ROLLBACK")
        place(session, 2)

    assert outcome(work) == ([2], [2])


@pytest.mark.parametrize("driver", SQLITE)
def test_a_conflict_that_rolls_back_a_transaction_begun_by_hand(outcome):
    def work(session):
        engine = session.get_bind()
        event.listen(engine, "connect", lambda driver, _: setattr(driver, "isolation_level", None))
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        place(session, 1)
        with pytest.raises(IntegrityError):
            insert(session, 1, "INSERT OR ROLLBACK")

    assert outcome(work) == ([], [])


@pytest.mark.parametrize("driver", SQLITE)
def test_a_conflict_before_the_transaction_has_begun(outcome):
    def work(session):
        buffer_event(session, "acme", 1)
        with pytest.raises(IntegrityError):
            session.execute(
                text("WITH two AS (VALUES (7), (7)) INSERT INTO orders SELECT * FROM two")
            )
        insert(session, 1)

    assert outcome(work) == ([1], [1])


@pytest.mark.parametrize("driver", MYSQL)
def test_a_caught_deadlock(outcome, other, driver):
    def work(session):
        place(session, 1)
        for number in range(100, 150):  # The smaller transaction is the one that is rolled back.
            insert(other, number)
        rival = threading.Thread(target=lambda: (insert(other, 1), other.rollback()))
        rival.start()
        with pytest.raises(DBAPIError, match="Deadlock"):
            insert(session, 100)
        rival.join()
        place(session, 2)

    assert outcome(work) == ([2], [2])
