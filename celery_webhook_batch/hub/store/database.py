"""Generic helpers to select, insert, update and delete rows, used by all store operations."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ...base.concealing import masked
from ...base.paging import PAGE, STATEMENT_SIZE, pages, pages_by_size
from .dialects import Row
from .schema import KINDS, TABLES
from .sql import ALWAYS, Sql, joined
from .transactions import Transactions

Rows = Sequence[Sequence[Any]]


class Database(Transactions):
    """Runs SQL, and splits large reads and writes into statements that the database accepts.

    A table is named by its key in `schema.TABLES`, as in `FROM @events`. A method's keyword
    arguments fill the `:name` placeholders in its SQL.
    """

    def run(self, text: str, /, **values: Any) -> int:
        """Run a statement, and return how many rows it changed."""
        return self.execute(Sql(text, **values)).changed

    def column(self, text: str, /, **values: Any) -> list[Any]:
        """Run a query, and return the values of its first column, unconverted."""
        return [row[0] for row in self.execute(Sql(text, **values)).rows]

    def select(self, columns: Sequence[str], rest: str, /, **values: Any) -> Rows:
        """Run `SELECT <columns> <rest>`, and return the rows.

        Time, boolean and JSON columns are converted to Python values only if they are written as
        `alias.name`, such as `event.created_at`.
        """
        return self.converted(columns, self.execute(self.query(columns, rest, **values)).rows)

    def select_among(
        self,
        columns: Sequence[str],
        rest: str,
        column: str,
        wanted: Iterable[Any],
        /,
        **values: Any,
    ) -> Rows:
        """Select the rows whose `column` has one of the `wanted` values, in one query per page.

        `rest` is the SQL after the column list. It must contain `:among`, which is replaced by the
        condition `column IN (...)`.
        """
        return [
            row
            for page in pages(wanted)
            for row in self.select(columns, rest, among=self.dialect.among(column, page), **values)
        ]

    def column_among(
        self, selected: str, rest: str, column: str, wanted: Iterable[Any], /, **values: Any
    ) -> list[Any]:
        """Select one column as `select_among` does, and return its values."""
        return [row[0] for row in self.select_among([selected], rest, column, wanted, **values)]

    def row_ids(self, table: str, column: str, wanted: Iterable[Any]) -> list[int]:
        """Return, in order, the `id` of each row whose `column` has one of the `wanted` values.

        Use the result to lock or change rows by `id`, if other transactions lock the same rows by
        `id`. InnoDB first locks the index entry through which it finds a row, and then the row. So
        two transactions that reach one row through different indexes can deadlock.
        """
        return sorted(self.column_among("id", f"FROM @{table} WHERE :among", column, wanted))

    def lock_rows(self, table: str, ids: Iterable[int]) -> None:
        """Lock the rows with these ids until the transaction ends, waiting if necessary.

        Every caller locks in the order of the ids, so that two callers do not deadlock.
        """
        rest = f"FROM @{table} WHERE :among ORDER BY id{self.dialect.lock}"
        self.select_among(["id"], rest, "id", sorted(ids))

    def lock_free_rows(self, table: str, keys: Iterable[Any]) -> list[Any]:
        """Lock the rows with these primary keys that nobody else has locked. Return their keys."""
        key, rest = TABLES[table].key, f"FROM @{table} WHERE :among{self.dialect.lock_if_free}"
        return self.column_among(key, rest, key, keys)

    def run_among(self, text: str, column: str, wanted: Iterable[Any], /, **values: Any) -> int:
        """Run a statement once per page of `wanted` values, and return how many rows changed.

        In the statement, `:among` is replaced by the condition `column IN (...)`.
        """
        among = self.dialect.among
        return sum(self.run(text, among=among(column, page), **values) for page in pages(wanted))

    def query(self, columns: Sequence[str], rest: str, /, **values: Any) -> Sql:
        """Build `SELECT <columns> <rest>` without running it. JSON columns are selected as text."""
        as_text = self.dialect.json_text.format
        listed = (as_text(name) if KINDS.get(name) == "json" else name for name in columns)
        return Sql(f"SELECT {', '.join(listed)} {rest}", **values)

    def converted(self, columns: Sequence[str], rows: Rows) -> Rows:
        """Return the rows with their time, boolean and JSON columns converted to Python values."""
        readers: dict[Any, Callable[[Any], Any]]
        readers = {"time": self.connector.read_time, "bool": bool, "json": json.loads}
        kinds = enumerate(map(KINDS.get, columns))
        if not (
            conversions := [(index, readers[kind]) for index, kind in kinds if kind in readers]
        ):
            return rows
        result = list(map(list, rows))
        for row in result:
            for index, read in conversions:
                if row[index] is not None:
                    row[index] = read(row[index])
        return result

    def add(self, table: str, row: Row) -> int:
        """Insert a row, and return its `id`."""
        insertion = self.dialect.insertion(table, [_as_stored(table, row)])
        returning = self.dialect.returning.format("id")
        rows, _, last_id = self.execute(Sql(f":insertion{returning}", insertion=insertion))
        return int(rows[0][0] if rows else last_id or 0)

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        """Insert rows that all have the same columns. They must hold no JSON and no long text."""
        for page in pages(rows, self._rows_per_statement(rows)):
            self.execute(self.dialect.insertion(table, page))

    def insert_by_key(self, table: str, rows: Sequence[Row], key: str) -> dict[str, int]:
        """Insert rows that may hold text of any length, and return the new rows' ids.

        `key` names a unique column. The result maps each row's value in that column to its `id`.
        """
        ids: dict[str, int] = {}
        returning = self.dialect.returning.format(f"{key}, id")
        for page in self._pages_to_write(table, rows, key, self._rows_per_statement(rows)):
            insertion = Sql(f":insertion{returning}", insertion=self.dialect.insertion(table, page))
            added, _, last_id = self.execute(insertion)
            if not added and len(page) == 1:
                added = [(page[0][key], last_id)]
            keys, rest = (row[key] for row in page), f"FROM @{table} WHERE :among"
            ids |= as_dict(added or self.select_among([key, "id"], rest, key, keys))
        return ids

    def update(self, table: str, ids: Iterable[Any], changes: Row) -> None:
        """Make the same changes to the rows with these primary keys."""
        assignments = ", ".join(f"{name} = :{name}" for name in changes)
        text = f"UPDATE @{table} SET {assignments} WHERE :among"
        self.run_among(text, TABLES[table].key, ids, **_as_stored(table, changes))

    def update_each(self, table: str, rows: Sequence[Row]) -> None:
        """Update many rows, each with its own values, in few statements.

        Every row must have an `id`, and the same columns to set.
        """

        def assignment(name: str, page: Sequence[Row]) -> Sql:
            cases = (Sql("WHEN :id THEN :value", id=row["id"], value=row[name]) for row in page)
            return Sql(f"{name} = CASE id :cases ELSE {name} END", cases=joined(" ", cases))

        for page in self._pages_to_write(table, rows, "id", self._rows_per_statement(rows) // 2):
            self.run(
                f"UPDATE @{table} SET :assignments WHERE :among",
                assignments=joined(", ", (assignment(n, page) for n in page[0] if n != "id")),
                among=self.dialect.among("id", [row["id"] for row in page]),
            )

    def delete(self, table: str, column: str, wanted: Iterable[Any], where: Sql = ALWAYS) -> None:
        """Delete the rows whose `column` has one of the `wanted` values, and that meet `where`."""
        ending = self.dialect.deleting_by_key if column == TABLES[table].key else ""
        for page in pages(wanted):
            text = f"DELETE FROM @{table} WHERE :among AND :where"
            text += ending.format(key=column, count=len(page))
            self.run(text, among=self.dialect.among(column, page), where=where)

    def _rows_per_statement(self, rows: Sequence[Row]) -> int:
        return min(self.dialect.max_parameters // len(rows[0]), PAGE) if rows else PAGE

    def _pages_to_write(
        self, table: str, rows: Sequence[Row], key: str, max_rows: int
    ) -> Iterator[list[Row]]:
        """Yield the rows in pages that each fit in one statement, for the caller to write.

        If the database limits the size of statements, an oversized row is yielded with its text
        truncated. When the caller has written that page, the rest of the text is appended with
        UPDATEs, which find the row by its `key` column.
        """
        for page in pages_by_size(rows, _size, STATEMENT_SIZE, max_rows):
            last, texts = page[-1], {}
            if self.dialect.limits_statements and _size(last) > STATEMENT_SIZE:
                texts = {name: text for name, text in last.items() if isinstance(text, str)}
                page[-1] = {**last, **{name: text[:STATEMENT_SIZE] for name, text in texts.items()}}
            yield page
            for name, text in texts.items():
                longer = self.dialect.concatenation.format(name)
                for start in range(STATEMENT_SIZE, len(text), STATEMENT_SIZE):
                    self.run(
                        f"UPDATE @{table} SET {name} = {longer} WHERE {key} = :key",
                        text=text[start : start + STATEMENT_SIZE],
                        key=last[key],
                    )


def as_dict(pairs: Rows) -> dict[Any, Any]:
    return {row[0]: row[1] for row in pairs}


def _size(row: Row) -> int:
    return sum(len(value) for value in row.values() if isinstance(value, str))


def _as_stored(table: str, row: Row) -> Row:
    """Return a copy of the row with the values of its JSON columns encoded as text.

    That text gets a `repr` that shows only stars. The JSON may contain credentials, and Sentry
    records a query's parameters.
    """
    kinds = TABLES[table].columns
    return {
        name: masked(json.dumps(value)) if kinds[name] == "json" and value is not None else value
        for name, value in row.items()
    }
