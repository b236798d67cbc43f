"""Creates or upgrades our tables, for a project that has no Alembic revisions."""

from collections.abc import Iterator

from sqlalchemy import Index, MetaData, Table
from sqlalchemy.schema import CreateColumn, DropIndex, conv

from ...hub.store import schema
from ...hub.store.connector import Layout
from .connections import SqlAlchemyConnection
from .connector import SqlAlchemyConnector
from .tables import make_table


def migrate(connector: SqlAlchemyConnector) -> Iterator[str]:
    """Add what the database lacks, and yield a sentence for each step. It is safe to repeat."""
    with connector.connect() as own:
        # The schema is the real one already. PostgreSQL builds an index beside writers only
        # outside a transaction.
        own.connection.execution_options(schema_translate_map=None, isolation_level="AUTOCOMMIT")
        try:
            for described in schema.TABLES.values():
                for step in _upgrade(own, described):
                    own.connection.commit()  # A listener of the project's may have sent BEGIN.
                    yield step
        finally:
            own.connection.invalidate()  # The pool must not get it back in that mode.


def _upgrade(own: SqlAlchemyConnection, described: schema.Table) -> Iterator[str]:
    table = make_table(described, MetaData(), own.schema)
    if layout := own.layout_of(table.name):
        yield from _add_columns(own, table, layout)
        for columns in layout.missing_indexes(described):
            yield _add_index(own, table, columns, " ".join(columns) in described.unique)
    else:
        table.create(own.connection)
        yield f"Created the table {table.name}."


def _add_columns(own: SqlAlchemyConnection, table: Table, layout: Layout) -> Iterator[str]:
    dialect = own.connection.dialect
    for column in table.columns:
        if column.name not in layout.columns:
            name = dialect.identifier_preparer.format_table(table)
            definition = CreateColumn(column).compile(dialect=dialect)
            own.connection.exec_driver_sql(f"ALTER TABLE {name} ADD COLUMN {definition}")
            yield f"Added the column {table.name}.{column.name}."


def _add_index(own: SqlAlchemyConnection, table: Table, columns: list[str], is_unique: bool) -> str:
    index = Index(
        conv(f"{table.name}_{columns[0]}"),
        *(table.c[name] for name in columns),
        unique=is_unique,
        postgresql_concurrently=True,
    )
    if own.connection.dialect.name == "postgresql":  # An interrupted run may have left it unusable.
        own.connection.execute(DropIndex(index, if_exists=True))
    index.create(own.connection)
    return f"Added the index on {table.name} ({', '.join(columns)})."
