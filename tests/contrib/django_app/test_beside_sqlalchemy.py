"""Checks that Django and SQLAlchemy get the same tables, and cannot be combined."""

import pytest
from django.conf import settings
from django.db import connection
from sqlalchemy import MetaData, create_engine, inspect, text

from celery_webhook_batch import ConfigurationError, buffer_event
from celery_webhook_batch.contrib.sqlalchemy import add_tables
from harness.databases import as_url


def layout(engine, schema=None):
    """Return each webhook table's columns, plain indexes and unique indexes, by table name.

    Columns are compared by their Python types, because Django's SQL types differ in name and sign.
    """
    inspector, tables = inspect(engine), {}
    for table in inspector.get_table_names(schema):
        if table.startswith("webhook_batch_") and "outbox" not in table:
            columns = {
                column["name"]: (
                    column["type"].python_type,
                    getattr(column["type"], "length", None),
                    column["nullable"],
                )
                for column in inspector.get_columns(table, schema)
            }
            all_indexes = inspector.get_indexes(table, schema, include_auto_indexes=True)
            indexes = {tuple(index["column_names"]) for index in all_indexes}
            unique = {
                tuple(constraint["column_names"])
                for constraint in inspector.get_unique_constraints(table, schema)
            }
            unique |= {tuple(index["column_names"]) for index in all_indexes if index["unique"]}
            unique.add(tuple(inspector.get_pk_constraint(table, schema)["constrained_columns"]))
            tables[table] = columns, indexes - unique, unique
    return tables


def test_both_frameworks_have_the_same_columns_and_indexes(tmp_path):
    is_sqlite, django_database = connection.vendor == "sqlite", settings.DATABASES["default"]
    django_engine = create_engine(
        f"sqlite:///{django_database['NAME']}" if is_sqlite else as_url(django_database)
    )
    other, schema = (
        (create_engine(f"sqlite:///{tmp_path}/db"), None)
        if is_sqlite
        else (django_engine, "beside")
    )
    add_tables(metadata := MetaData(schema=schema))
    with other.begin() as other_connection:
        if schema:
            other_connection.execute(text("CREATE SCHEMA beside"))
        metadata.create_all(other_connection)
    expected, actual = layout(django_engine), layout(other, schema)
    metadata.drop_all(other)  # Later tests rely on our tables being in one schema only.
    if is_sqlite:  # Django declares its JSON columns as text there.
        for table, (columns, *_) in actual.items():
            for name, (kind, *rest) in columns.items():
                is_json = type(metadata.tables[table].c[name].type).__name__ == "JSON"
                columns[name] = (str if is_json else kind, *rest)
    assert len(expected) == 18
    for table in {*expected, *actual}:
        assert actual[table] == expected[table], table
    django_engine.dispose()


def test_a_project_has_one_hub(site):
    site.configure(database="sqlite://").app()
    with pytest.raises(ConfigurationError, match="Remove one"):
        buffer_event("acme", 1)
