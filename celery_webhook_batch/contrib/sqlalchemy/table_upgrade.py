"""Creates or upgrades the webhook tables, for an application that does not use Alembic."""

from collections.abc import Iterator

from sqlalchemy import Index, MetaData, Table
from sqlalchemy.schema import CreateColumn, DropIndex, conv

from ...hub.store import schema
from ...hub.store.connector import Layout
from .connections import SqlAlchemyConnection
from .connector import SqlAlchemyConnector
from .tables import index_options, make_table

#: While a statement waits for an open transaction to release a table, PostgreSQL holds up everybody
#: else who uses that table. So this block gives the wait up after a moment, and tries again.
_WITH_SHORT_WAITS = """
DO $$ BEGIN LOOP BEGIN
    SET LOCAL lock_timeout = 700; {}; EXIT;
EXCEPTION WHEN lock_not_available THEN PERFORM pg_sleep(1);
END; END LOOP; END $$
"""


def migrate(connector: SqlAlchemyConnector) -> Iterator[str]:
    """Add any missing webhook tables, columns and indexes, and yield a message for each change.

    Running it again is safe.
    """
    with connector.connect() as pooled:
        # `pooled.schema` is already translated, so it must not be translated again. Autocommit is
        # needed because PostgreSQL builds an index concurrently only outside a transaction.
        pooled.connection.execution_options(schema_translate_map=None, isolation_level="AUTOCOMMIT")
        try:
            for table_spec in schema.TABLES.values():
                for step in _upgrade_table(pooled, table_spec):
                    pooled.connection.commit()  # One of the user's listeners may have sent BEGIN.
                    yield step
        finally:
            # Keep the pool from reusing a connection in autocommit mode.
            pooled.connection.invalidate()


def _upgrade_table(pooled: SqlAlchemyConnection, table_spec: schema.Table) -> Iterator[str]:
    table = make_table(table_spec, MetaData(), pooled.schema)
    if layout := pooled.layout_of(table.name):
        yield from _add_columns(pooled, table, layout)
        for columns in layout.missing_indexes(table_spec):
            yield _add_index(pooled, table, table_spec, columns)
    else:
        table.create(pooled.connection)
        yield f"Created the table {table.name}."


def _add_columns(pooled: SqlAlchemyConnection, table: Table, layout: Layout) -> Iterator[str]:
    dialect = pooled.connection.dialect
    for column in table.columns:
        if column.name not in layout.columns:
            name = dialect.identifier_preparer.format_table(table)
            definition = CreateColumn(column).compile(dialect=dialect)
            statement = f"ALTER TABLE {name} ADD COLUMN {definition}"
            is_postgresql = dialect.name == "postgresql"
            pooled.connection.exec_driver_sql(
                _WITH_SHORT_WAITS.format(statement) if is_postgresql else statement
            )
            yield f"Added the column {table.name}.{column.name}."


def _add_index(
    pooled: SqlAlchemyConnection, table: Table, table_spec: schema.Table, columns: list[str]
) -> str:
    index = Index(
        conv(f"{table.name}_{columns[0]}"),
        *(table.c[name] for name in columns),
        unique=" ".join(columns) in table_spec.unique,
        postgresql_concurrently=True,
        **index_options(table_spec, columns[0]),
    )
    if pooled.connection.dialect.name == "postgresql":
        # An interrupted run may have left an invalid index of this name.
        pooled.connection.execute(DropIndex(index, if_exists=True))
    index.create(pooled.connection)
    return f"Added the index on {table.name} ({', '.join(columns)})."
