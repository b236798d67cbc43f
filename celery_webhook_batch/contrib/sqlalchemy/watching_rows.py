"""Reads the stored rows of a watched class, in the transaction of the session that writes them.

The session's own instances are never consulted. They may be expired or stale, and may hold SQL
expressions, or values that the database will round or convert.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from sqlalchemy import (
    ARRAY,
    Column,
    ColumnElement,
    Connection,
    Select,
    Table,
    TextClause,
    and_,
    any_,
    bindparam,
    false,
    literal,
    or_,
    select,
    tuple_,
)
from sqlalchemy.orm import Mapper, Session, lazyload, load_only
from sqlalchemy.sql.expression import Grouping

from ...base.paging import pages
from ...errors import ConfigurationError
from ...hub.events.watching import Key, Snapshot, Watch
from . import sessions
from .connections import is_in_autocommit
from .watching_columns import stored_columns
from .watching_session import ReadingSession

#: A row's values by their attributes' names.
Row = dict[str, Any]

#: The most values of primary keys in one query. Old versions of SQLite allow 999 parameters.
_VALUES_IN_A_QUERY = 500


def require_transactions(connection: Connection, watch: Watch) -> None:
    """Raise `ConfigurationError` if a write on the connection would commit before its event."""
    if is_in_autocommit(connection):
        raise ConfigurationError(
            f"{watch.model.__name__} is watched, so it cannot be written in autocommit mode, where "
            "a change could be stored without its event. Use a session with transactions, or write "
            "inside not_watching()."
        )


class RowReader:
    """Reads watched rows as they are at one moment, such as just before a write.

    Use a new reader after the write. The ORM instances that a reader loads can load their related
    objects until `close` is called.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._reading_sessions = ExitStack()

    def close(self) -> None:
        self._reading_sessions.close()

    def exclude_other_writers(self, mapper: Mapper[Any]) -> None:
        """Take SQLite's write lock, since SQLite ignores `FOR UPDATE`. Elsewhere, do nothing."""
        connection = sessions.flushing_connection(self._session, mapper)
        if connection.dialect.name == "sqlite":
            connection.execute(mapper.primary_key[0].table.delete().where(false()))

    def matching_keys(
        self, watch: Watch, mapper: Mapper[Any], condition: ColumnElement[bool]
    ) -> list[Key]:
        """Lock the rows that meet the condition, and return their primary keys in order."""
        key = [getattr(mapper.class_, name) for name in watch.key_names]
        # PostgreSQL cannot lock the subclasses' tables that `with_polymorphic` joins.
        query = _locking(select(*key).where(condition).order_by(*key), mapper.primary_key[0].table)
        found = sessions.flushing_connection(self._session, mapper).execute(query)
        return list(dict.fromkeys(map(tuple, found)))

    def narrowed(
        self, watch: Watch, mapper: Mapper[Any], condition: Any, keys: Sequence[Key]
    ) -> ColumnElement[bool]:
        """Return a condition that matches only the rows that `matching_keys` has locked.

        `keys` is what `matching_keys` returned for `condition`.
        """
        dialect = sessions.flushing_connection(self._session, mapper).dialect.name
        if isinstance(condition, TextClause):  # `and_` would put no parentheses around an OR.
            condition = Grouping(condition)
        if dialect == "sqlite":  # No other transaction can write, so no more rows can match.
            return and_(condition)
        columns = [getattr(mapper.class_, name) for name in watch.key_names]
        if len(columns) > 1:
            return and_(condition, tuple_(*columns).in_(keys))
        values = [key[0] for key in keys]
        if dialect == "postgresql":  # An array is one parameter, and asyncpg allows only 32,767.
            return and_(condition, columns[0] == any_(literal(values, ARRAY(columns[0].type))))
        return and_(condition, columns[0].in_(values))

    def rows(
        self, watch: Watch, mapper: Mapper[Any], keys: Sequence[Key], *, lock: bool = True
    ) -> dict[Key, Row]:
        """Read the rows with these primary keys, and return those that exist, by key.

        Each row is stored under the key as the caller gave it, even if the database returns it as
        another type, such as 7 for "7". If the watch calls the application's code for `tenant` or
        `data`, all columns are read, since that code may use any of them.
        """
        columns = stored_columns(mapper)
        if not watch.needs_instance:
            columns = {name: columns[name] for name in (*watch.names, watch.tenant_field) if name}
        labelled = select(*(column.label(None) for column in columns.values()))
        connection = sessions.flushing_connection(self._session, mapper)

        def read(wanted: Sequence[Key]) -> Iterator[Row]:
            for query in _by_keys(labelled, mapper, wanted, lock):
                for row in connection.execute(query).all():
                    yield dict(zip(columns, row, strict=True))

        stored = {_key_of(watch, row): row for row in read(keys)}
        found = {key: stored[key] for key in keys if key in stored}
        if len(found) < len(stored):
            # The database has matched a key that Python finds different, such as "7" for 7.
            found.update((key, row) for key in keys if key not in stored for row in read([key]))
        return found

    def snapshots(
        self, watch: Watch, mapper: Mapper[Any], rows: dict[Key, Row], *, lock: bool = True
    ) -> dict[Key, Snapshot]:
        """Return a `Snapshot` for each row, by key. `rows` is a result of `self.rows()`."""
        if not (watch.needs_instance and rows):
            return {key: watch.snapshot(row) for key, row in rows.items()}
        keys_by_class: dict[Mapper[Any], list[Key]] = {}
        for row in rows.values():
            keys_by_class.setdefault(_mapper_of(row, mapper), []).append(_key_of(watch, row))
        # Each call has a new session, so that `tenant` meets no row that `data` loaded earlier.
        reading = self._reading_sessions.enter_context(ReadingSession(self._session))
        instances = {
            tuple(mapper.primary_key_from_instance(instance)): instance
            for subclass, keys in keys_by_class.items()
            for instance in _instances(reading, subclass, keys, lock)
        }
        with reading.reading_current_rows():
            return {
                key: watch.snapshot(row, instances[stored_key])
                for key, row in rows.items()
                if (stored_key := _key_of(watch, row)) in instances
            }

    def read(self, watch: Watch, mapper: Mapper[Any], keys: Sequence[Key]) -> dict[Key, Snapshot]:
        """Lock and read the rows with these primary keys, and return a `Snapshot` of each, by key.

        A row that does not exist is left out.

        The lock is needed even when reading after a write. Under `REPEATABLE READ`, MariaDB and
        MySQL answer a query without a lock with an old version of any row that the transaction has
        not changed.
        """
        return self.snapshots(watch, mapper, self.rows(watch, mapper, keys))


def _instances(
    session: Session, mapper: Mapper[Any], keys: Sequence[Key], lock: bool
) -> Iterator[Any]:
    # `from_statement` keeps out the application's eager joins, which cannot be locked, and its
    # global criteria, such as one that hides soft-deleted rows. `lazyload` lifts `raiseload`.
    attributes = (getattr(mapper.class_, name) for name in stored_columns(mapper))
    entities = select(mapper).options(lazyload("*"), load_only(*attributes))
    for query in _by_keys(select(mapper.persist_selectable), mapper, keys, lock):
        yield from session.scalars(entities.from_statement(query))


def _key_of(watch: Watch, row: Row) -> Key:
    return tuple(row[name] for name in watch.key_names)


def _mapper_of(row: Row, base: Mapper[Any]) -> Mapper[Any]:
    """Return the mapper of the subclass that the row's discriminator names, or else `base`."""
    if isinstance(discriminator := base.polymorphic_on, Column):
        return base.polymorphic_map.get(
            row.get(base.get_property_by_column(discriminator).key), base
        )
    return base


def _locking(query: Select[Any], only: Table | None = None) -> Select[Any]:
    # On PostgreSQL this is FOR NO KEY UPDATE, the lock of an UPDATE, which lets other transactions
    # insert rows that refer to the locked row.
    return query.with_for_update(key_share=True, of=only)


def _by_keys(
    query: Select[Any], mapper: Mapper[Any], keys: Sequence[Key], lock: bool
) -> Iterator[Select[Any]]:
    """Yield copies of the query that together select the rows with these primary keys."""
    columns = mapper.primary_key
    query = query.select_from(mapper.persist_selectable).order_by(*columns)
    for page in pages(keys, _VALUES_IN_A_QUERY // len(columns)):
        # Each value is bound with its column's type, as the flush binds it.
        condition: ColumnElement[bool]
        if len(columns) == 1:
            condition = columns[0].in_(
                bindparam(None, [key[0] for key in page], columns[0].type, expanding=True)
            )
        else:  # SQLite would scan the whole table for `(a, b) IN (…)`.
            pairs = (zip(columns, key, strict=True) for key in page)
            condition = or_(
                *(
                    and_(*(column == literal(part, column.type) for column, part in key))
                    for key in pairs
                )
            )
        yield (_locking(query) if lock else query).where(condition)
