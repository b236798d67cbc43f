"""Adds the hub's tables to a project's metadata.

They get plain types only, so that the project's migrations need nothing of ours.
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
)
from sqlalchemy.dialects import mysql
from sqlalchemy.schema import conv

from ...errors import ConfigurationError
from ...hub.store import schema as described

_MYSQL = ("mysql", "mariadb")
_TYPES: dict[described.Kind, Any] = {
    "text": Text().with_variant(mysql.LONGTEXT(), *_MYSQL),
    "time": DateTime(timezone=True).with_variant(mysql.DATETIME(fsp=6), *_MYSQL),
    "json": JSON(none_as_null=True),
    "bool": Boolean,
    "small": SmallInteger,
    "int": Integer,
    "big": BigInteger,
    "float": Double,
}
_EVENTS = described.TABLES["events"]


def make_table(table: described.Table, metadata: MetaData, schema: str | None) -> Table:
    """The names are final, so that no naming convention makes them too long or the same."""
    is_numbered, name = table.key == "id", table.name
    number = Column("id", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True)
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
        *[number] * is_numbered,
        *columns,
        *(UniqueConstraint(column, name=conv(f"{name}_{column}")) for column in table.unique),
        *(Index(conv(f"{name}_{index[0]}"), *index) for index in map(str.split, table.indexes)),
        schema=schema,
        sqlite_autoincrement=is_numbered,  # Or a new event could take an erased one's place.
        **charsets,
    )


#: The project's own copy once it has one. A session finds our database by it.
_events = make_table(_EVENTS, MetaData(), None)


def add_tables(metadata: MetaData, *, schema: str | None = None) -> None:
    """Add the hub's tables, in `schema` or else in the metadata's own. It connects to nothing."""
    global _events
    if not isinstance(metadata, MetaData):
        raise ConfigurationError("add_tables takes a MetaData, such as Base.metadata.")
    schema = schema or metadata.schema
    name = ".".join(filter(None, (schema, _EVENTS.name)))
    if name not in metadata.tables:
        for table in described.TABLES.values():
            make_table(table, metadata, schema)
    _events = metadata.tables[name]


def events_table() -> Table:
    return _events
