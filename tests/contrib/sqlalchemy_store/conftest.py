"""Sets up an application that keeps the webhook tables in SQLAlchemy.

The tests use SQLite unless TEST_DATABASE names a database server.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime

import pytest
from sqlalchemy import bindparam, create_engine, text
from sqlalchemy.orm import Session

from celery_webhook_batch.contrib.sqlalchemy import (
    TenantWebhooks,
    add_tables,
    history,
    in_transaction,
    signals,
)
from harness.databases import as_url, for_tests
from tests.support.statements import watch_drivers

from .helpers import Base


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    with ExitStack() as stack:
        server = for_tests(stack)
        engine = create_engine(
            as_url(server) if server else f"sqlite:///{tmp_path_factory.mktemp('db')}/db"
        )
        add_tables(Base.metadata)
        Base.metadata.create_all(engine)
        yield engine
        engine.dispose()


def empty_tables(connection):
    for table in Base.metadata.sorted_tables:
        connection.execute(table.delete())


@pytest.fixture(autouse=True)
def site(site, engine):
    add_tables(Base.metadata)  # Another test may have added them to a schema since.
    with engine.begin() as connection:
        empty_tables(connection)
    site.configure(database=str(engine.url), retry_base=600, retry_max=600).app()
    return site


@pytest.fixture
def no_dead_rows(site, engine):
    """Keep PostgreSQL's planner from reading deleted rows, to find where an index starts."""
    if engine.name == "postgresql":
        with engine.begin() as connection:
            connection.execute(text(f"TRUNCATE {', '.join(Base.metadata.tables)}"))


@pytest.fixture
def session(engine):
    with Session(engine) as session:
        yield session


@pytest.fixture
def make_endpoint(site):
    def make(tenant="t", path="/", **fields):
        fields = {"url": site.receiver.url + path, "secret": site.receiver.secret, **fields}
        return TenantWebhooks(tenant, staff=True).create(**fields)

    return make


@pytest.fixture
def back_up(engine):
    """Return a function that saves all the tables and returns a function to restore them."""

    def save():
        with engine.begin() as connection:
            rows = {
                table: connection.execute(table.select()).mappings().all()
                for table in Base.metadata.sorted_tables
            }

        def restore():
            with engine.begin() as connection:
                empty_tables(connection)
                for table, table_rows in rows.items():
                    if table_rows:
                        connection.execute(table.insert(), table_rows)
                    if "id" in table.c:
                        last = max((row["id"] for row in table_rows), default=0)
                        connection.execute(
                            text(COUNTERS[engine.name].format(table.name, last, last + 1))
                        )

        return restore

    return save


COUNTERS = {
    "sqlite": "UPDATE sqlite_sequence SET seq = {1} WHERE name = '{0}'",
    "postgresql": "SELECT setval(pg_get_serial_sequence('{0}', 'id'), {2}, false)",
    "mysql": "ALTER TABLE {0} AUTO_INCREMENT = {2}",
}


@pytest.fixture
def beside(site):
    """Return a function that runs a callable on another thread and returns its future."""

    def run(function):
        site.current.set_current()
        return function()

    with ThreadPoolExecutor(8) as threads:
        yield lambda function: threads.submit(run, function)


@pytest.fixture
def sql(engine):
    """Return a function that runs SQL with `:name` parameters and returns the rows."""

    def adapted(value):
        """Drop the zone from a time in UTC for MariaDB and SQLite, which keep none."""
        has_no_zone = isinstance(value, datetime) and engine.name != "postgresql"
        return value.replace(tzinfo=None) if has_no_zone else value

    def run(statement, **parameters):
        values = [bindparam(name, adapted(value)) for name, value in parameters.items()]
        with engine.begin() as connection:
            result = connection.execute(text(statement).bindparams(*values))
            return list(map(tuple, result)) if result.returns_rows else []

    return run


@pytest.fixture
def record_statements(monkeypatch):
    return watch_drivers(monkeypatch)


@pytest.fixture
def search_requests():
    return lambda text, **options: [batch.webhook_id for batch in history.search(text, **options)]


@pytest.fixture
def endpoint_disabled():
    return signals.endpoint_disabled


@pytest.fixture
def callers_transaction(engine):
    @contextmanager
    def begin():
        def run(statement, **parameters):
            result = session.execute(text(statement), parameters)
            return list(map(tuple, result)) if result.returns_rows else []

        with Session(engine) as session, session.begin(), in_transaction(session):
            run.savepoint = session.begin_nested
            yield run

    yield begin
    engine.dispose()  # A test may have changed a connection's session.


@pytest.fixture
def use_port(site, engine):
    return lambda choose: site.configure(
        database=engine.url.set(port=choose(engine.url.port))
    ).app()


#: The shared suites that depend most on the mount. `make test` runs the others only through Flask.
QUICK_WITH_FASTAPI = {"access", "api", "console_access", "deploying"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        suite = re.fullmatch(r"tests\.web\.(\w+)_suite", item.function.__module__)
        if (
            suite
            and suite[1] not in QUICK_WITH_FASTAPI
            and "fastapi" in item.name.partition("[")[2]
        ):
            item.add_marker("thorough")
