"""Transactions, and the ways of asking that the store's parts share."""

from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager
from datetime import datetime, timezone
from typing import Any

from sqlalchemy import ColumnElement, Select, Table, and_, any_, select, true
from sqlalchemy.exc import SQLAlchemyError

from ....base.paging import pages
from ....intake.sink import Ending, Gathering
from .. import tables
from ..database import Database, MissingTables, array_of

Condition = ColumnElement[bool]


def columns(table: Table, names: Iterable[str]) -> Select[Any]:
    return select(*(table.c[name] for name in names))


def for_all_tenants(t: tables.Tables) -> Condition:
    """As a range. SQLite uses no index for a bare column, and until PostgreSQL has statistics, it
    expects half of all rows to be equal to true.
    """
    return t.endpoints.c.all_tenants.between(true(), true())


def unlocked(query: Select[Any], *, shared: bool = False) -> Select[Any]:
    """Inside a transaction: it locks the rows, and leaves out those that another has locked."""
    return query.with_for_update(skip_locked=True, read=shared)


class Base:
    errors = (SQLAlchemyError, MissingTables)

    def __init__(self, database: Database, encryption_keys: Any) -> None:
        self.db, self._encryption_keys = database, encryption_keys

    @property
    def t(self) -> tables.Tables:
        return tables.current()

    def now(self) -> datetime:
        return datetime.now(timezone.utc)

    def atomic(self) -> AbstractContextManager[object]:
        return self.db.transaction(savepoint=True)

    def after_commit(self, callback: Callable[[], None]) -> None:
        self.db.hold(lambda _: Ending(callback), None)

    def gather(self, callback: Callable[[set[str]], None], items: Iterable[str]) -> None:
        self.db.hold(Gathering(callback), set(items))

    def is_being_upgraded(self) -> bool:
        return False

    def reset(self) -> None:
        """The pool drops a broken connection by itself."""

    def _each(self, query: Select[Any], column: Any, values: Iterable[Any]) -> list[Any]:
        """The query's rows that have one of these values in that column."""
        return [
            row
            for page in pages(values)
            for row in self.db.all(query.where(self._among(column, page)))
        ]

    def _among(self, column: Any, values: Iterable[Any]) -> Condition:
        listed = list(values)
        condition: Condition = (
            column == any_(array_of(column, values=listed))
            if self.db.is_postgres
            else column.in_(listed)
        )
        return condition

    def _delete(self, column: Any, numbers: Iterable[int]) -> None:
        for page in pages(numbers):
            self.db.run(column.table.delete().where(self._among(column, page)))

    def _cased(self, column: Any) -> Any:
        """MariaDB's usual collations ignore case and accents."""
        return column.collate("utf8mb4_bin") if self.db.is_mysql else column

    def _is(self, column: Any, text: str) -> Condition:
        """Exactly, and as the first column of an index that the query may also be ordered by.

        With `=`, PostgreSQL and SQLite drop the column from the order, and may walk another index.
        MariaDB's `=` finds the index, but ignores end spaces in any collation.
        """
        if not self.db.is_mysql:
            condition: Condition = column.between(text, text)
            return condition
        escaped = text.replace("/", "//").replace("%", "/%").replace("_", "/_")
        return and_(column == text, self._cased(column).like(escaped, escape="/"))

    def _has(self, column: Any, text: str) -> Condition:
        condition: Condition = self._cased(column).contains(text, autoescape=True)
        return condition

    def _first(self, state: str) -> Any:
        """For a query of endpoints: the place of each one's first delivery in that state."""
        d = self.t.deliveries.c
        own = select(d.event_id).where(
            d.endpoint_id == self.t.endpoints.c.app_id, self._is(d.state, state)
        )
        return own.order_by(d.state, d.event_id).limit(1).scalar_subquery()

    def _send_again(self, chosen: Condition, at: datetime | None = None) -> int:
        d = self.t.deliveries.c
        values = [
            # First, since MySQL lets an assignment see those before it.
            (d.is_replay, d.state.in_(("set_aside", "dismissed"))),
            (d.state, "waiting"),
            (d.generation, d.generation + 1),
            (d.resent_at, at or self.now()),
        ]
        statement = self.t.deliveries.update().where(chosen, d.state != "waiting")
        return self.db.run(statement.ordered_values(*values)).rowcount

    def _still_needed(self, positions: Collection[int], is_done: Condition) -> set[int]:
        """Those with a delivery that is not done, or that another transaction may be changing."""
        d = self.t.deliveries.c
        done = {
            pk for (pk,) in self._each(unlocked(select(d.id).where(is_done)), d.event_id, positions)
        }
        deliveries = self._each(select(d.id, d.event_id), d.event_id, positions)
        return {position for pk, position in deliveries if pk not in done}

    def _delete_events(self, positions: Collection[int]) -> None:
        self._delete(self.t.deliveries.c.event_id, positions)
        self._delete(self.t.events.c.id, positions)

    def _delete_requests(self, pks: Collection[int]) -> None:
        pk = self.t.requests.c.id  # Locked first, as an erasure does, or the two would deadlock.
        self._each(select(pk).order_by(pk).with_for_update(), pk, pks)
        for column in (self.t.links.c.batch_id, self.t.attempts.c.batch_id, self.t.requests.c.id):
            self._delete(column, pks)
