"""Adds the webhook tables to an application's SQLAlchemy metadata.

The columns use only SQLAlchemy's own types, so the application's migrations never have to import
this package.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    Index,
    Integer,
    MetaData,
    SmallInteger,
    String,
    Table,
    Text,
    UniqueConstraint,
    text,
)
from sqlalchemy.dialects import mysql
from sqlalchemy.schema import conv

from ...errors import ConfigurationError
from ...hub.store import schema as table_specs

_MYSQL = ("mysql", "mariadb")
_TYPES: dict[table_specs.Kind, Any] = {
    "text": Text().with_variant(mysql.LONGTEXT(), *_MYSQL),
    "time": DateTime(timezone=True).with_variant(mysql.DATETIME(fsp=6), *_MYSQL),
    "json": JSON(none_as_null=True),
    "bool": Boolean,
    "small": SmallInteger,
    "int": Integer,
    "big": BigInteger,
    "float": Double,
}
_EVENTS_SPEC = table_specs.TABLES["events"]


def make_table(table: table_specs.Table, metadata: MetaData, schema: str | None) -> Table:
    """Build a SQLAlchemy `Table` in `metadata` from this package's description of the table.

    Index and constraint names are marked as final, so that a naming convention cannot make them too
    long or make them collide.
    """
    has_id_column, name = table.key == "id", table.name
    id_column = Column("id", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True)
    columns = (
        Column(
            column,
            String(kind) if isinstance(kind, int) else _TYPES[kind],
            nullable=column in table.optional,
            primary_key=column == table.key,
        )
        for column, kind in {**table.required, **table.optional}.items()
    )
    charsets: dict[str, Any] = {f"{dialect}_charset": "utf8mb4" for dialect in _MYSQL}
    return Table(
        name,
        metadata,
        *[id_column] * has_id_column,
        *columns,
        *(UniqueConstraint(column, name=conv(f"{name}_{column}")) for column in table.unique),
        *(
            Index(conv(f"{name}_{index[0]}"), *index, **index_options(table, index[0]))
            for index in map(str.split, table.indexes)
        ),
        schema=schema,
        # Otherwise SQLite could give a new event the id of an erased one.
        sqlite_autoincrement=has_id_column,
        **charsets,
    )


def index_options(table: table_specs.Table, first_column: str) -> dict[str, Any]:
    """Return the extra arguments for the table's `Index` whose first column is `first_column`.

    If the table lists that column in `sparse`, the arguments make PostgreSQL and SQLite leave NULLs
    out of the index. Otherwise there are none.
    """
    dialects = ("postgresql", "sqlite") if first_column in table.sparse else ()
    return {f"{dialect}_where": text(f"{first_column} IS NOT NULL") for dialect in dialects}


#: The events table, by which a session picks the engine for the webhook tables. This is a
#: placeholder until `add_tables` replaces it with the table in the application's metadata.
_events_table = make_table(_EVENTS_SPEC, MetaData(), None)


def add_tables(metadata: MetaData, *, schema: str | None = None) -> None:
    """Add the webhook tables to `metadata`, so that Alembic or `create_all` creates them.

    They go in `schema`, or by default in the metadata's schema. Call this in a module that every
    process imports. It opens no connection, and calling it twice is safe. Raises
    `ConfigurationError` if `metadata` is not a `MetaData`.
    """
    global _events_table
    if not isinstance(metadata, MetaData):
        raise ConfigurationError("add_tables takes a MetaData, such as Base.metadata.")
    schema = schema or metadata.schema
    name = ".".join(filter(None, (schema, _EVENTS_SPEC.name)))
    if name not in metadata.tables:
        for table in table_specs.TABLES.values():
            make_table(table, metadata, schema)
    _events_table = metadata.tables[name]


def events_table() -> Table:
    """Return the events table from the last `add_tables` call, or a placeholder before that."""
    return _events_table
