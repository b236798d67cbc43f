"""`add_tables`, migrations, and the setting `database`."""

import json
import os
import re
import shutil
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine, event, inspect, text
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import Session

from celery_webhook_batch import ConfigurationError
from celery_webhook_batch.contrib.sqlalchemy import TenantWebhooks, add_tables, history, publish
from celery_webhook_batch.hub.store.schema import TABLES
from celery_webhook_batch.operations.doctor import diagnose
from harness.processes import wait_until
from tests.support.fake_aws import KEY, RESOURCES
from tests.upgrade import alembic_of_0_3_0

from .helpers import Base, deliver

CONVENTION = {
    "ix": "ix_%(table_name)s_%(column_0_N_label)s",
    "uq": "uq_%(table_name)s_%(constraint_name)s",
    "ck": "ck_%(table_name)s_%(constraint_name)s",
    "pk": "pk_%(table_name)s",
}
ENVIRONMENT = """
from alembic import context

given = context.config.attributes
with given["engine"].begin() as connection:
    context.configure(connection, target_metadata=given["metadata"], **given["options"])
    context.run_migrations()
"""


def problems(site):
    return " ".join(
        f"{finding.message} {finding.fix}"
        for finding in diagnose(site.current, 0)
        if finding.check in ("database", "settings") and finding.level == "problem"
    )


def alembic_for(folder, engine, metadata):
    command.init(Config(folder / "alembic.ini"), str(folder / "migrations"))
    (folder / "migrations/env.py").write_text(ENVIRONMENT)
    config, schema = Config(folder / "alembic.ini"), metadata.schema
    options = {"include_schemas": bool(schema), "compare_server_default": True}
    options["include_name"] = lambda name, kind, _: kind != "schema" or name in (None, schema)
    config.attributes.update(engine=engine, metadata=metadata, options=options)
    return config


@pytest.fixture
def emptied(engine):
    Base.metadata.drop_all(engine)
    yield
    with engine.begin() as connection:
        connection.execute(text("DROP TABLE IF EXISTS alembic_version"))
        Base.metadata.drop_all(connection)
        Base.metadata.create_all(connection)


@pytest.mark.parametrize("in_a_schema", [False, True])
def test_alembic_writes_a_migration_that_needs_no_edit(
    site, engine, emptied, tmp_path, make_endpoint, in_a_schema
):
    schema = "hooks" if in_a_schema and engine.name != "sqlite" else None
    metadata = MetaData(schema=schema, naming_convention=CONVENTION if in_a_schema else None)
    add_tables(metadata), add_tables(metadata)
    config = alembic_for(tmp_path, engine, metadata)
    if schema:
        with engine.begin() as connection:
            connection.execute(text("CREATE SCHEMA hooks"))
    command.revision(config, autogenerate=True)
    [script] = (tmp_path / "migrations/versions").glob("*.py")
    assert "celery_webhook_batch" not in script.read_text()
    command.upgrade(config, "head")
    command.check(config)
    make_endpoint()
    with Session(engine) as session, session.begin():
        publish(session, "a", "😀", tenant="t", idempotency_key=1)
    assert (deliver(site), problems(site)) == (["😀"], "")
    command.downgrade(config, "base")


def test_autogenerate_is_the_whole_upgrade_from_0_3_0(site, engine, emptied, tmp_path):
    config = alembic_for(tmp_path, engine, Base.metadata)
    shutil.copy(alembic_of_0_3_0.__file__, tmp_path / "migrations/versions")
    command.upgrade(config, "head")
    app_id, then = "ep_" + "a" * 32, datetime(2026, 12, 31, 23, 59, 59, tzinfo=timezone.utc)
    body = f'{{"id":"evt_{"b" * 32}","type":"a","timestamp":"2026-12-31","data":"é"}}'
    rows = {
        "webhookendpoint": {
            "app_id": app_id,
            "tenant": "t",
            **site.receiver.endpoint(),
            "description": "",
            "retired_secrets": [],
            "headers": {"X-Key": "k"},
            "event_types": ["a"],
            "enabled": True,
            "disabled_reason": "",
            "created_at": then,
            "envelope": False,
        },
        "webhookevent": {
            "event_id": body[7:43],
            "tenant": "t",
            "event_type": "a",
            "body": body,
            "size": 1,
            "search_text": "",
            "ordering_digest": "",
            "span": "",
            "created_at": then,
            "prunable_from": then,
        },
        "delivery": {"event_id": 1, "endpoint_id": app_id, "state": "waiting", "generation": 0},
    }
    with engine.begin() as connection:  # Through SQLAlchemy's types, as 0.3.0 wrote them.
        for name, row in rows.items():
            connection.execute(Base.metadata.tables[f"webhook_batch_{name}"].insert(), row)
    script = Path(command.revision(config, autogenerate=True).path).read_text()
    steps = set(re.findall(r"op\.(\w+)\(", script.partition("def downgrade")[0]))
    assert steps - {"f"} <= {"create_table", "add_column", "create_index"}
    command.upgrade(config, "head")
    command.check(config)
    [endpoint], [logged] = TenantWebhooks("t").endpoints(), history.events(since=then, until=then)
    assert (endpoint.created_at, endpoint.headers, logged.body) == (then, {"X-Key": "k"}, body)
    assert (deliver(site), site.receiver.requests[0].body, problems(site)) == (
        ["é"],
        body.encode(),
        "",
    )
    with engine.begin() as connection:
        connection.execute(text("DROP TABLE alembic_version"))


def test_the_command_migrate_adds_what_is_missing_and_nothing_else(
    site, engine, emptied, make_endpoint
):
    def migrate():
        result = site.command("webhooks", "migrate")
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()[:-1]

    assert len(migrate()) == len(TABLES)
    assert set(inspect(engine).get_table_names()) == {table.name for table in TABLES.values()}
    endpoint, links = make_endpoint(), Base.metadata.tables["webhook_batch_sentevent"]
    with engine.begin() as connection:
        connection.execute(text("ALTER TABLE webhook_batch_webhookendpoint DROP COLUMN polled_at"))
        connection.execute(text("DROP TABLE webhook_batch_tombstone"))
        max(links.indexes, key=lambda index: index.name).drop(connection)
    assert "celery -A <your app> webhooks migrate" in problems(site)
    assert migrate() == [
        "Added the column webhook_batch_webhookendpoint.polled_at.",
        "Added the index on webhook_batch_sentevent (position).",
        "Created the table webhook_batch_tombstone.",
    ]
    assert (migrate(), problems(site), TenantWebhooks("t").endpoints()) == ([], "", [endpoint])


def test_the_commands_add_a_destination_to_0_3_0s_tables(site, engine, emptied, tmp_path, aws):
    config = alembic_for(tmp_path, engine, Base.metadata)
    shutil.copy(alembic_of_0_3_0.__file__, tmp_path / "migrations/versions")
    command.upgrade(config, "head")
    with engine.begin() as connection:
        connection.execute(text("DROP TABLE alembic_version"))
    assert site.command("webhooks", "migrate").returncode == 0
    destination = f"destination={json.dumps(RESOURCES['eventbridge'] | KEY)}"
    added = site.command("webhooks", "endpoints", "add", "t", "EventBridge", destination)
    assert ("event_bus" in added.stdout, "hunter2" in added.stdout) == (True, False)
    assert [endpoint.kind for endpoint in TenantWebhooks("t").endpoints()] == ["eventbridge"]


if os.environ.get("TEST_DATABASE") == "postgres":

    def test_migrate_lets_others_pass_while_it_waits_for_a_transaction(site, engine, beside, sql):
        count = "SELECT count(*) FROM webhook_batch_webhookendpoint"
        sql("ALTER TABLE webhook_batch_webhookendpoint DROP COLUMN polled_at")
        with engine.begin() as connection:
            connection.execute(text(count))
            run = beside(lambda: list(site.runtime.hub.migrate()))
            wait_until(lambda: sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
            assert beside(lambda: sql(count)).result(30) == [(0,)]
        assert run.result(30) == ["Added the column webhook_batch_webhookendpoint.polled_at."]


def test_migrate_commits_beside_a_listener_that_sends_begin(site, tmp_path):
    user_engine = create_engine(f"sqlite:///{tmp_path}/own", connect_args={"isolation_level": None})
    event.listen(user_engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    site.configure(database=user_engine).app()
    assert len(list(site.runtime.hub.migrate())) == len(inspect(user_engine).get_table_names()) > 0


def test_a_missing_table_or_column_names_its_fix(site, engine, session, emptied):
    def refusal(name):
        with pytest.raises(ConfigurationError, match=f"{name}.*add_tables.*migration"):
            publish(session, "a", 1, tenant="t")
        session.rollback()
        with pytest.raises(ConfigurationError, match="add_tables"):
            TenantWebhooks("t").endpoints()
        return problems(site)

    assert "lacks 'webhook_batch_webhookendpoint'" in refusal("webhook_batch_")
    with engine.begin() as connection:
        Base.metadata.create_all(connection)
        connection.execute(text("ALTER TABLE webhook_batch_webhookendpoint DROP COLUMN paused_by"))
        connection.execute(text("ALTER TABLE webhook_batch_sentbatch DROP COLUMN rendered"))
    assert "'webhook_batch_sentbatch.rendered'. Call add_tables" in refusal("paused_by")


@pytest.mark.parametrize(
    ("database", "message"),
    [
        ("postgresql+asyncpg://u:hunter2@h/db", "async driver asyncpg.*postgresql\\+psycopg://"),
        (create_async_engine("sqlite+aiosqlite://"), "async driver aiosqlite"),
        ("postgres://u:hunter2@h/db", "must be a SQLAlchemy URL"),
        ("mysql+cymysql://u:hunter2@h/db", "needs its driver"),
        ("mssql://u:hunter2@h/db", "not mssql"),
        ("mysql+pymysql://u:a@hunter2@h/db", "%40"),
        (7, "must be a SQLAlchemy URL"),
    ],
    ids=range(7),
)
def test_a_bad_database_names_its_fix(site, session, database, message):
    site.configure(database=database).app()
    with pytest.raises(ConfigurationError, match=message) as caught:
        publish(session, "a", 1, tenant="t")
    assert (str(caught.value) in problems(site), "hunter2" in problems(site)) == (True, False)


def test_without_the_setting(site, session):
    site.configure(database=None).app()
    with pytest.raises(ConfigurationError, match="Set webhook_batch_database"):
        publish(session, "a", 1, tenant="t")


@pytest.mark.parametrize("is_an_option", [False, True])
def test_an_engine_in_autocommit_mode_still_gives_transactions(
    site, engine, make_endpoint, is_an_option
):
    mode = {"isolation_level": "AUTOCOMMIT"}
    user_engine = (
        engine.execution_options(**mode) if is_an_option else create_engine(engine.url, **mode)
    )
    site.configure(database=user_engine).app()
    with suppress(ZeroDivisionError), site.runtime.hub.store.atomic():
        make_endpoint()
        raise ZeroDivisionError
    assert TenantWebhooks("t").endpoints() == []


def test_our_connections_have_the_engines_arguments_and_listeners(site, engine, make_endpoint):
    arguments, (setting, reading), expected = {
        "sqlite": ({"timeout": 7}, ("PRAGMA cache_size = 77", "PRAGMA cache_size"), 77),
        "postgresql": (
            {"application_name": "ours"},
            (
                "SET lock_timeout = 77",
                "SELECT current_setting('application_name') || current_setting('lock_timeout')",
            ),
            "ours77ms",
        ),
        "mysql": (
            {"init_command": "SET @a = 70"},
            ("SET lock_wait_timeout = @a + 7", "SELECT @@lock_wait_timeout"),
            77,
        ),
    }[engine.name]
    user_engine, began = create_engine(engine.url, connect_args=arguments, pool_pre_ping=True), []
    event.listen(user_engine, "connect", lambda driver, _: driver.cursor().execute(setting))
    event.listen(user_engine, "begin", began.append)
    site.configure(database=user_engine).app()
    with suppress(ZeroDivisionError), site.runtime.hub.store.atomic():
        make_endpoint()
        raise ZeroDivisionError
    assert site.runtime.hub.store.db.column(reading) == [expected]
    assert (TenantWebhooks("t").endpoints(), bool(began), user_engine.pool.checkedin()) == (
        [],
        True,
        0,
    )


def test_sqlmodel(site, engine, make_endpoint):
    import sqlmodel

    add_tables(sqlmodel.SQLModel.metadata)
    sqlmodel.SQLModel.metadata.create_all(engine)
    make_endpoint()
    with sqlmodel.Session(engine) as session:
        publish(session, "a", 1, tenant="t")
        session.commit()
    assert deliver(site) == [1]


def test_a_connection_that_is_in_use_when_our_pool_is_closed_does_not_stay_open(site, engine):
    pool = site.runtime.hub.store.db.connector.pool
    connection = pool.connect()
    driver = connection.connection.dbapi_connection
    pool.close()
    pool.give_back(connection)
    with pytest.raises(pool.engine.dialect.loaded_dbapi.Error):
        driver.cursor().execute("SELECT 1")
