"""`add_tables`, migrations, and the setting `database`."""

from contextlib import suppress

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine, text
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import Session

from celery_webhook_batch import ConfigurationError
from celery_webhook_batch.contrib.sqlalchemy import TenantWebhooks, add_tables, publish
from celery_webhook_batch.operations.doctor import diagnose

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
        f"{one.message} {one.fix}"
        for one in diagnose(site.current, 0)
        if one.check in ("database", "settings") and one.level == "problem"
    )


@pytest.fixture
def emptied(engine):
    Base.metadata.drop_all(engine)
    yield
    with engine.begin() as connection:
        Base.metadata.drop_all(connection)
        Base.metadata.create_all(connection)


@pytest.mark.parametrize("in_a_schema", [False, True])
def test_alembic_writes_a_migration_that_needs_no_edit(
    site, engine, emptied, tmp_path, make_endpoint, in_a_schema
):
    schema = "hooks" if in_a_schema and engine.name != "sqlite" else None
    metadata = MetaData(schema=schema, naming_convention=CONVENTION if in_a_schema else None)
    add_tables(metadata), add_tables(metadata)
    config = Config(tmp_path / "alembic.ini")
    command.init(config, str(tmp_path / "migrations"))
    (tmp_path / "migrations/env.py").write_text(ENVIRONMENT)
    config = Config(tmp_path / "alembic.ini")
    options = {"include_schemas": bool(schema), "compare_server_default": True}
    options["include_name"] = lambda name, kind, _: kind != "schema" or name in (None, schema)
    config.attributes.update(engine=engine, metadata=metadata, options=options)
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


def test_an_engine_in_autocommit_mode_still_gives_transactions(site, engine, make_endpoint):
    site.configure(database=create_engine(engine.url, isolation_level="AUTOCOMMIT")).app()
    with suppress(ZeroDivisionError), site.runtime.hub.store.atomic():
        make_endpoint()
        raise ZeroDivisionError
    assert TenantWebhooks("t").endpoints() == []


def test_sqlmodel(site, engine, make_endpoint):
    import sqlmodel

    add_tables(sqlmodel.SQLModel.metadata)
    sqlmodel.SQLModel.metadata.create_all(engine)
    make_endpoint()
    with sqlmodel.Session(engine) as session:
        publish(session, "a", 1, tenant="t")
        session.commit()
    assert deliver(site) == [1]
