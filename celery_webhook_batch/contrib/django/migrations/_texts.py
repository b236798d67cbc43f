"""Writes many rows' search texts for migration 0010, which `bulk_update` would do too slowly."""

from collections.abc import Sequence
from typing import Any

from django.db import connections

from ....base.paging import STATEMENT_SIZE, pages_by_size


def store_search_texts(model: Any, rows: Sequence[dict[str, Any]], alias: str) -> None:
    """Each row has an `id` and a `search_text`. On MySQL, a long text is written in parts."""
    table, is_limited = model._meta.db_table, connections[alias].vendor == "mysql"
    with connections[alias].cursor() as cursor:
        for page in pages_by_size(rows, lambda row: len(row["search_text"]), STATEMENT_SIZE, 300):
            *pairs, (last, text) = ((row["id"], row["search_text"]) for row in page)
            length = STATEMENT_SIZE if is_limited else len(text)
            pairs.append((last, text[:length]))
            cursor.execute(
                f"UPDATE {table} SET search_text = CASE id{' WHEN %s THEN %s' * len(pairs)} END "
                f"WHERE id IN ({', '.join(['%s'] * len(pairs))})",
                [*(value for pair in pairs for value in pair), *(pk for pk, _ in pairs)],
            )
            for start in range(length, len(text), STATEMENT_SIZE):
                cursor.execute(
                    f"UPDATE {table} SET search_text = CONCAT(search_text, %s) WHERE id = %s",
                    [text[start : start + STATEMENT_SIZE], last],
                )
