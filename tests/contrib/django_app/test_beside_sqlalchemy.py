"""What the two stores have in common."""

import pytest
from django.conf import settings
from django.db import connection
from sqlalchemy import MetaData, create_engine, inspect, text

from celery_webhook_batch import ConfigurationError, buffer_event
from celery_webhook_batch.contrib.sqlalchemy import add_tables
from harness.databases import as_url


def layout(engine, schema=None):
    """By table: its columns, and what is indexed. Django's types differ in name, and in sign."""
    inspector, found = inspect(engine), {}
    for table in inspector.get_table_names(schema):
        if table.startswith("webhook_batch_") and "outbox" not in table:
            columns = {
                one["name"]: (
                    one["type"].python_type,
                    getattr(one["type"], "length", None),
                    one["nullable"],
                )
                for one in inspector.get_columns(table, schema)
            }
            own = inspector.get_indexes(table, schema, include_auto_indexes=True)
            indexes = {tuple(one["column_names"]) for one in own}
            unique = {
                tuple(one["column_names"])
                for one in inspector.get_unique_constraints(table, schema)
            }
            unique |= {tuple(one["column_names"]) for one in own if one["unique"]}
            unique.add(tuple(inspector.get_pk_constraint(table, schema)["constrained_columns"]))
            found[table] = columns, indexes - unique, unique
    return found


def test_both_frameworks_have_the_same_columns_and_indexes(tmp_path):
    is_sqlite, own = connection.vendor == "sqlite", settings.DATABASES["default"]
    djangos = create_engine(f"sqlite:///{own['NAME']}" if is_sqlite else as_url(own))
    other, schema = (
        (create_engine(f"sqlite:///{tmp_path}/db"), None) if is_sqlite else (djangos, "beside")
    )
    add_tables(metadata := MetaData(schema=schema))
    with other.begin() as its:
        if schema:
            its.execute(text("CREATE SCHEMA beside"))
        metadata.create_all(its)
    expected, found = layout(djangos), layout(other, schema)
    metadata.drop_all(other)  # Later tests rely on our tables being in one schema only.
    if is_sqlite:  # Django declares its JSON columns as text there.
        for table, (columns, *_) in found.items():
            for name, (kind, *rest) in columns.items():
                is_json = type(metadata.tables[table].c[name].type).__name__ == "JSON"
                columns[name] = (str if is_json else kind, *rest)
    assert len(expected) == 14
    for table in {*expected, *found}:
        assert found[table] == expected[table], table
    djangos.dispose()


def test_a_project_has_one_hub(site):
    site.configure(database="sqlite://").app()
    with pytest.raises(ConfigurationError, match="Remove one"):
        buffer_event("acme", 1)
