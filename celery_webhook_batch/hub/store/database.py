"""The ways of reading and writing rows that the store's operations share."""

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
    """A table is named by its key in `schema.TABLES`. Keywords are the values of the SQL."""

    def run(self, text: str, /, **values: Any) -> int:
        """Run a statement, and return how many rows it changed."""
        return self.execute(Sql(text, **values)).changed

    def column(self, text: str, /, **values: Any) -> list[Any]:
        """Run a query, and return its first column as the driver gives it."""
        return [row[0] for row in self.execute(Sql(text, **values)).rows]

    def select(self, columns: Sequence[str], rest: str, /, **values: Any) -> Rows:
        """Run `SELECT columns rest`. Times, booleans and JSON, as `alias.name`, are converted."""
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
        """Like `select`, page by page. `:among` says that the column has a wanted value."""
        return [
            row
            for page in pages(wanted)
            for row in self.select(columns, rest, among=self.dialect.among(column, page), **values)
        ]

    def run_among(self, text: str, column: str, wanted: Iterable[Any], /, **values: Any) -> int:
        among = self.dialect.among
        return sum(self.run(text, among=among(column, page), **values) for page in pages(wanted))

    def query(self, columns: Sequence[str], rest: str, /, **values: Any) -> Sql:
        as_text = self.dialect.json_text.format
        listed = (as_text(name) if KINDS.get(name) == "json" else name for name in columns)
        return Sql(f"SELECT {', '.join(listed)} {rest}", **values)

    def converted(self, columns: Sequence[str], rows: Rows) -> Rows:
        readers: dict[Any, Callable[[Any], Any]]
        readers = {"time": self.connector.read_time, "bool": bool, "json": json.loads}
        kinds = enumerate(map(KINDS.get, columns))
        if not (steps := [(index, readers[kind]) for index, kind in kinds if kind in readers]):
            return rows
        changeable = list(map(list, rows))
        for row in changeable:
            for index, read in steps:
                if row[index] is not None:
                    row[index] = read(row[index])
        return changeable

    def add(self, table: str, row: Row) -> int:
        """Insert a row, and return its `id`."""
        insertion = self.dialect.insertion(table, [_as_stored(table, row)])
        ending = self.dialect.returning.format("id")
        rows, _, last_id = self.execute(Sql(f":insertion{ending}", insertion=insertion))
        return int(rows[0][0] if rows else last_id or 0)

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        """Insert rows that have the same columns, and no JSON or long text among them."""
        for page in pages(rows, self._rows_in_a_statement(rows)):
            self.execute(self.dialect.insertion(table, page))

    def insert_by_key(self, table: str, rows: Sequence[Row], key: str) -> dict[str, int]:
        """Insert rows whose texts can be of any length. Return each `id` by that unique column."""
        ids: dict[str, int] = {}
        ending = self.dialect.returning.format(f"{key}, id")
        for page in self._statements(table, rows, key, self._rows_in_a_statement(rows)):
            insertion = Sql(f":insertion{ending}", insertion=self.dialect.insertion(table, page))
            added, _, last_id = self.execute(insertion)
            if not added and len(page) == 1:
                added = [(page[0][key], last_id)]
            keys, rest = (row[key] for row in page), f"FROM @{table} WHERE :among"
            ids |= as_dict(added or self.select_among([key, "id"], rest, key, keys))
        return ids

    def update(self, table: str, ids: Iterable[Any], changes: Row) -> None:
        """Make the same changes to the rows with these ids."""
        assignments = ", ".join(f"{name} = :{name}" for name in changes)
        text = f"UPDATE @{table} SET {assignments} WHERE :among"
        self.run_among(text, "id", ids, **_as_stored(table, changes))

    def update_each(self, table: str, rows: Sequence[Row]) -> None:
        """Change each row in its own way. Each has its `id`, and the same columns to set."""

        def assignment(name: str, page: Sequence[Row]) -> Sql:
            cases = (Sql("WHEN :id THEN :value", id=row["id"], value=row[name]) for row in page)
            return Sql(f"{name} = CASE id :cases ELSE {name} END", cases=joined(" ", cases))

        for page in self._statements(table, rows, "id", self._rows_in_a_statement(rows) // 2):
            self.run(
                f"UPDATE @{table} SET :assignments WHERE :among",
                assignments=joined(", ", (assignment(n, page) for n in page[0] if n != "id")),
                among=self.dialect.among("id", [row["id"] for row in page]),
            )

    def delete(self, table: str, column: str, wanted: Iterable[Any], where: Sql = ALWAYS) -> None:
        self.run_among(f"DELETE FROM @{table} WHERE :among AND :where", column, wanted, where=where)

    def _rows_in_a_statement(self, rows: Sequence[Row]) -> int:
        return min(self.dialect.most_parameters // len(rows[0]), PAGE) if rows else PAGE

    def _statements(
        self, table: str, rows: Sequence[Row], key: str, length: int
    ) -> Iterator[list[Row]]:
        """Yield pages for the caller to write. Then append what was too long for one statement."""
        for page in pages_by_size(rows, _size, STATEMENT_SIZE, length):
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
    """Encode a row's JSON. It is masked, since it may hold credentials and Sentry sees it."""
    kinds = TABLES[table].columns
    return {
        name: masked(json.dumps(value)) if kinds[name] == "json" and value is not None else value
        for name, value in row.items()
    }
