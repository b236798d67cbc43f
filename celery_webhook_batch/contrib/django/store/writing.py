"""The ways of writing that the store's parts share."""

from collections.abc import Sequence
from typing import Any

from django.db import connections, transaction
from django.db.models import F, Model, QuerySet, TextField, Value
from django.db.models.functions import Concat

from ..databases import STATEMENT_SIZE, limits_statements, pages_by_size, primary
from ..models import Delivery


def joined_transaction() -> transaction.Atomic:
    """It costs no savepoint: an error inside it fails the caller's transaction too."""
    return transaction.atomic(primary(), savepoint=False)


def write_first() -> None:
    """SQLite locks no rows, and fails a transaction that reads and then meets a writer."""
    connection = connections[primary()]
    if connection.vendor == "sqlite" and connection.in_atomic_block:
        Delivery.objects.filter(pk=0).update(generation=0)


def execute(sql: str, parameters: Sequence[Any]) -> list[Any]:
    with connections[primary()].cursor() as cursor:
        cursor.execute(sql, parameters)
        return list(cursor.fetchall()) if cursor.description else []


def delete(rows: QuerySet[Any]) -> None:
    """With Django's private `_raw_delete`: `delete` would load each row to send its signals."""
    rows._raw_delete(primary())


def insert(rows: Sequence[Model], key: str, texts: Sequence[str]) -> None:
    """Rows whose `texts` may each be longer than a statement. `key` names a unique field."""
    for page in pages_by_size(
        rows, lambda row: sum(len(getattr(row, name)) for name in texts), STATEMENT_SIZE
    ):
        table, tails = type(page[0])._default_manager, []
        for row in page if limits_statements(primary()) else ():
            for name in texts:
                if len(text := getattr(row, name)) > STATEMENT_SIZE:
                    setattr(row, name, "")
                    tails.append((table.filter(**{key: getattr(row, key)}), name, text))
        table.bulk_create(page)
        for tail in tails:
            write_text(*tail)


def write_text(row: QuerySet[Any], name: str, text: str) -> None:
    step = STATEMENT_SIZE if limits_statements(primary()) else len(text)
    row.update(**{name: text[:step]})
    for start in range(step, len(text), step):
        part = Value(text[start : start + step])
        row.update(**{name: Concat(F(name), part, output_field=TextField())})
