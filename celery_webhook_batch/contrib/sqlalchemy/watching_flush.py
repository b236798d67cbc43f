"""Publishes events for the rows of watched classes that a SQLAlchemy session's flush writes.

That takes three steps. First, SQLAlchemy's mapper events report each instance that the flush may
write. The instance is noted, but its row is not read yet.

Second, just before an UPDATE or a DELETE runs on a table, all of that table's noted rows that have
not been read are locked and read together. Tables are thus locked in the order in which the flush
writes them, which avoids new deadlocks. A table that the flush does not write is not read.

Third, after the flush, the rows are read again, and the differences are published.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Delete, Update, event
from sqlalchemy.orm import InstanceState, Mapper, Session
from sqlalchemy.orm.attributes import instance_state

from ...hub.events.watched_values import is_same
from ...hub.events.watching import Change, Key, Snapshot, Watch
from . import sessions
from .publishing import publish_changes
from .watching_rows import Row, RowReader, require_transactions

_FLUSH_KEY = sessions.INFO_PREFIX + ".flush"
#: The connected watches. Each change replaces the tuple, so that readers need no lock.
_watches: tuple[Watch, ...] = ()


@dataclass
class _Write:
    """What one flush does to one instance, as seen by one watch."""

    watch: Watch
    state: InstanceState[Any]
    #: The primary key before the flush, or `None` for a new instance.
    old_key: Key | None
    #: Whether the row has been locked and read, because a statement was about to write its table.
    is_read: bool = False
    before: Snapshot | None = None
    #: The row from which `before` was made when the flush began, without a lock.
    early_row: Row | None = None


#: For each connection that a flush uses, the writes whose rows are still unread, by table.
_unread: WeakKeyDictionary[Connection, dict[object, list[_Write]]] = WeakKeyDictionary()


class _Flush:
    """Collects the writes of one flush. It is kept in the session's `info` meanwhile."""

    def __init__(self) -> None:
        self.writes: dict[tuple[Watch, InstanceState[Any]], _Write] = {}
        self.connections: set[Connection] = set()

    def note(self, watch: Watch, state: InstanceState[Any], connection: Connection) -> _Write:
        """Record that the flush may write the instance, and return the record of that write.

        Writes are kept in the order in which they were noted. Noting an instance again moves it to
        the end.
        """
        if (write := self.writes.pop((watch, state), None)) is None:
            require_transactions(connection, watch)
            write = _Write(watch, state, state.identity)
            if write.old_key is not None:
                if connection not in _unread:
                    _unread[connection] = {}
                    event.listen(connection, "before_execute", _before_execute)
                self.connections.add(connection)
                for table in state.mapper.tables:
                    _unread[connection].setdefault(table, []).append(write)
        self.writes[watch, state] = write
        return write


def start(watch: Watch) -> Callable[[], None]:
    """Listen to the flushes of the watched class and its subclasses.

    Return a function that stops listening.
    """
    global _watches

    def before_write(
        mapper: Mapper[Any], connection: Connection, state: InstanceState[Any]
    ) -> None:
        if not watch.is_active or (session := state.session) is None:
            return
        flush = _flush_of(session)
        if state.identity is None:
            # A new instance with the key of a deleted one takes over its row with an UPDATE, and
            # the mapper has no event for the deleted instance.
            key = mapper.identity_key_from_instance(state.obj())
            if isinstance(replaced := session.identity_map.get(key), watch.model):
                flush.note(watch, instance_state(replaced), connection)
        flush.note(watch, state, connection)

    def stop() -> None:
        global _watches
        _watches = tuple(other for other in _watches if other is not watch)
        for name in names:
            event.remove(watch.model, name, before_write)

    names = "before_insert", "before_update", "before_delete"
    for name in names:
        event.listen(watch.model, name, before_write, propagate=True, raw=True)
    # These stay for good, since a listener cannot be removed safely while another thread flushes.
    if not event.contains(Session, "before_flush", _before_flush):
        event.listen(Session, "before_flush", _before_flush)
        event.listen(Session, "after_flush_postexec", _after_flush, insert=True)
        event.listen(Session, "after_soft_rollback", _end_flush)
    _watches = (*_watches, watch)
    return stop


def _flush_of(session: Session) -> _Flush:
    if _FLUSH_KEY not in session.info:
        session.info[_FLUSH_KEY] = _Flush()
    flush: _Flush = session.info[_FLUSH_KEY]
    return flush


def _end_flush(session: Session, *_: object) -> list[_Write]:
    """Forget the session's flush, which has finished or failed, and return its writes."""
    if (flush := session.info.pop(_FLUSH_KEY, None)) is None:
        return []
    for connection in flush.connections:
        _unread[connection].clear()
    return list(flush.writes.values())


def _grouped(writes: Iterable[_Write]) -> Iterator[tuple[Watch, Mapper[Any], list[_Write]]]:
    """Group the writes by watch and mapper, so that one query can read each group's rows."""
    groups: dict[tuple[Watch, Mapper[Any]], list[_Write]] = {}
    for write in writes:
        groups.setdefault((write.watch, write.state.mapper), []).append(write)
    return ((watch, mapper, group) for (watch, mapper), group in groups.items())


def _before_flush(session: Session, *_: object) -> None:
    """Record, before a flush starts, the instances whose old state the flush could destroy.

    SQLAlchemy's `before_update` and `before_delete` events come too late in two cases. With
    `post_update`, a row's foreign key is cleared before its `before_delete`. And a watch's `tenant`
    and `data` functions may use related rows, which the flush can change or delete first.

    Those functions are therefore called now. Their results are used if the watched row is still
    unchanged when it is locked later in the flush.
    """
    _end_flush(session)
    if not (watches := [watch for watch in _watches if watch.is_active]):
        return

    def note(watch: Watch, instances: Iterable[object]) -> Iterator[_Write]:
        for state in map(instance_state, instances):
            if issubclass(state.class_, watch.model) and state.persistent:
                connection = sessions.flushing_connection(session, state.mapper)
                yield _flush_of(session).note(watch, state, connection)

    deleted, dirty = list(session.deleted), []
    if any(watch.needs_instance for watch in watches):
        dirty = list(session.dirty)
        deleted += _possible_orphans([*dirty, *deleted])
    early = []
    for watch in watches:
        deletions = list(note(watch, deleted))
        if watch.needs_instance:
            modified = (
                instance
                for instance in dirty
                if isinstance(instance, watch.model)
                and session.is_modified(instance, include_collections=False)
            )
            early += [*deletions, *note(watch, modified)]
    with closing(RowReader(session)) as reader:
        for watch, mapper, writes in _grouped(early):
            rows = reader.rows(watch, mapper, _old_keys(writes), lock=False)
            snapshots = watch.frozen(reader.snapshots(watch, mapper, rows, lock=False))
            for write in writes:
                if write.old_key in snapshots:
                    write.before, write.early_row = snapshots[write.old_key], rows[write.old_key]


def _possible_orphans(parents: Iterable[object]) -> Iterator[object]:
    """Yield the instances that a `delete-orphan` cascade may delete in this flush.

    Those are the children that were removed from `parents`, and every instance to which deleting
    such a child would cascade.
    """
    for parent in map(instance_state, parents):
        for relationship in parent.mapper.relationships:
            if relationship.cascade.delete_orphan:
                for child in parent.attrs[relationship.key].history.deleted or ():
                    if child is not None:
                        yield child
                        state = instance_state(child)
                        yield from (
                            item[0] for item in state.mapper.cascade_iterator("delete", state)
                        )


def _old_keys(writes: Iterable[_Write]) -> list[Key]:
    return [write.old_key for write in writes if write.old_key is not None]


def _before_execute(connection: Connection, statement: object, *_: object) -> None:
    """Before an UPDATE or DELETE, lock and read the rows of its table that the flush may write."""
    if not isinstance(statement, Update | Delete):
        return
    noted = _unread[connection].pop(statement.table, ())
    for watch, mapper, writes in _grouped(write for write in noted if not write.is_read):
        if (session := writes[0].state.session) is None:
            continue
        for write in writes:
            write.is_read = True
        with closing(RowReader(session)) as reader:
            reader.exclude_other_writers(mapper)
            rows = reader.rows(watch, mapper, _old_keys(writes))
            outdated = {}
            for write in writes:
                if write.old_key not in rows:
                    write.before = None
                elif not is_same(write.early_row, rows[write.old_key]):
                    outdated[write.old_key] = rows[write.old_key]
            snapshots = watch.frozen(reader.snapshots(watch, mapper, outdated))
        for write in writes:
            if write.old_key in outdated:
                write.before = snapshots.get(write.old_key)


def _after_flush(session: Session, *_: object) -> None:
    """Read the written rows again, and publish the differences. An error fails the flush."""
    writes = [write for write in _end_flush(session) if write.is_read or write.old_key is None]
    if not writes:
        return
    # An instance that takes over another's primary key must be created after the other is deleted.
    vacated = {(write.watch, write.old_key) for write in writes}
    writes.sort(
        key=lambda write: (
            write.state.identity != write.old_key and (write.watch, write.state.identity) in vacated
        )
    )
    remaining = (write for write in writes if not write.state.was_deleted)
    with closing(RowReader(session)) as reader:
        stored = {
            (watch, mapper): reader.read(watch, mapper, [_new_key(write) for write in group])
            for watch, mapper, group in _grouped(remaining)
        }
        changes: list[Change] = []
        for write in writes:
            watch, state = write.watch, write.state
            after = None if state.was_deleted else stored[watch, state.mapper].get(_new_key(write))
            before, after = (
                None if row is None or watch.is_tracked(session, row.key) else row
                for row in (write.before, after)
            )
            changes += watch.changes(before, after)
    publish_changes(session, changes)


def _new_key(write: _Write) -> Key:
    return write.state.identity or ()
