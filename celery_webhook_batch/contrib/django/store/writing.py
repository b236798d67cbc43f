"""The ways of writing that the store's parts share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from datetime import datetime
from typing import Any, TypeVar

from django.db import connections, transaction
from django.db.models import F, Model, QuerySet, TextField, Value
from django.db.models.functions import Concat

from ....base.paging import PAGE
from ....hub.store.rows import statements
from ..databases import limits_statements, primary
from ..models import Delivery

M = TypeVar("M", bound=Model)


def joined_transaction() -> transaction.Atomic:
    """It costs no savepoint: an error inside it fails the caller's transaction too."""
    return transaction.atomic(primary(), savepoint=False)


def write_first() -> None:
    """SQLite locks no rows, and fails a transaction that reads and then meets a writer."""
    connection = connections[primary()]
    if connection.vendor == "sqlite" and connection.in_atomic_block:
        Delivery.objects.filter(pk=0).update(generation=0)


def unlocked(rows: QuerySet[M]) -> QuerySet[M]:
    """Inside a transaction: it locks the rows, and leaves out those that another has locked."""
    return rows.select_for_update(skip_locked=_skips_locks())


def unlocked_clause(*, shared: bool = False) -> str:
    """The same in SQL. A `shared` lock keeps out only those who would change the rows."""
    connection = connections[primary()]
    if not connection.features.has_select_for_update:
        return ""
    share = (
        " LOCK IN SHARE MODE" if getattr(connection, "mysql_is_mariadb", False) else " FOR SHARE"
    )
    return (share if shared else " FOR UPDATE") + " SKIP LOCKED" * _skips_locks()


def _skips_locks() -> bool:
    return bool(connections[primary()].features.has_select_for_update_skip_locked)


def execute(sql: str, parameters: Sequence[Any], using: str = "") -> list[Any]:
    with connections[using or primary()].cursor() as cursor:
        cursor.execute(sql, parameters)
        return list(cursor.fetchall()) if cursor.description else []


def delete(rows: QuerySet[Any]) -> None:
    """With Django's private `_raw_delete`: `delete` would load each row to send its signals."""
    rows._raw_delete(primary())


def insert(model: type[Model], rows: Sequence[Mapping[str, Any]], key: str = "") -> None:
    """Each row has the same columns. It is in SQL, since `bulk_create` is slow to build.

    If a text may be longer than a statement, `key` names a unique column.
    """
    operations = connections[primary()].ops
    for page in _statements(model, rows, key, primary()):
        parameters: list[Any] = []
        columns = ", ".join(map(operations.quote_name, page[0]))
        values = "), (".join(", ".join(_sql(row.values(), parameters, operations)) for row in page)
        execute(f"INSERT INTO {model._meta.db_table} ({columns}) VALUES ({values})", parameters)


def update_each(model: type[Model], rows: Sequence[Mapping[str, Any]], using: str = "") -> None:
    """The same in place of `bulk_update`. Each row has an `id`, and the columns to set."""
    alias = using or primary()
    operations = connections[alias].ops
    for page in _statements(model, rows, "id", alias):
        assignments, parameters = [], list[Any]()
        for name in filter(lambda one: one != "id", page[0]):
            values = _sql([row[name] for row in page], parameters, operations)
            cases = " ".join(f"WHEN {row['id']:d} THEN {next(values)}" for row in page)
            column = operations.quote_name(name)
            assignments.append(f"{column} = CASE id {cases} ELSE {column} END")
        execute(
            f"UPDATE {model._meta.db_table} SET {', '.join(assignments)} "
            f"WHERE id IN ({numbers(row['id'] for row in page)})",
            parameters,
            alias,
        )


def numbers(values: Iterable[int]) -> str:
    return ", ".join(f"{value:d}" for value in values)


def marks(values: Sized) -> str:
    return ", ".join(["%s"] * len(values))


def _sql(values: Iterable[Any], parameters: list[Any], operations: Any) -> Iterator[str]:
    """What needs no quoting is written out, since a parameter costs the driver more."""
    for value in values:
        if value is None or value == "":
            yield "NULL" if value is None else "''"
        elif isinstance(value, (int, float)):
            yield str(value)
        else:
            is_a_time = isinstance(value, datetime)
            parameters.append(operations.adapt_datetimefield_value(value) if is_a_time else value)
            yield "%s"


def _statements(
    model: type[Model], rows: Sequence[Mapping[str, Any]], key: str, alias: str
) -> Iterator[list[Mapping[str, Any]]]:
    """Pages for the caller to write. A text that is too long for that is then written in parts."""
    most_parameters = connections[alias].features.max_query_params or 60_000
    length = min(most_parameters // len(rows[0]), PAGE) if rows else PAGE
    for page, tails in statements(rows, length, is_limited=limits_statements(alias)):
        yield page
        for name, text in tails:
            model._default_manager.using(alias).filter(**{key: page[-1][key]}).update(
                **{name: Concat(F(name), Value(text), output_field=TextField())}
            )
