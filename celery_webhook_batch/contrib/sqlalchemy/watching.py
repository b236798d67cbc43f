"""Publishes an event when an instance of a SQLAlchemy class is created, changed or deleted."""

from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar

from sqlalchemy import ColumnElement, Row, TextClause, event, inspect
from sqlalchemy.orm import Mapper, QueryableAttribute, Session, scoped_session
from sqlalchemy.orm.attributes import instance_state

from ...errors import ConfigurationError
from ...hub.events import watching
from ...hub.events.watching import Key, not_watching
from . import watching_columns, watching_flush
from .publishing import publish_changes
from .sessions import as_async_session, flushing_connection, sync_session
from .watching_rows import RowReader, require_transactions

if TYPE_CHECKING:
    from .sessions import AnyAsyncSession

__all__ = ["ModelWatch", "not_watching", "watch"]

T = TypeVar("T")


def watch(
    model: type[T],
    prefix: str,
    *,
    tenant: str | Callable[[T], object],
    fields: Iterable[str],
    data: Callable[[T], object] | None = None,
) -> "ModelWatch":
    """Publish `<prefix>.created`, `.updated` and `.deleted` whenever a session flushes the model.

    Each event is written in the transaction of its change. `tenant` is an attribute's name, or a
    function of the instance. An object whose tenant is `None` publishes nothing.

    An event's `object` has the primary key and `fields`, or is what `data(instance)` returns. Only
    a change to one of `fields` publishes `updated`.

    Bulk statements, such as `session.execute(update(…))`, publish nothing by themselves. Use the
    result's `track` and `publish_created` for them.

    Raises `ConfigurationError` for a bad argument, such as an unknown field.
    """
    return ModelWatch(model, prefix, tenant=tenant, fields=fields, data=data)


class ModelWatch(watching.Watch):
    """The object that `watch` returns.

    Bulk statements publish no events by themselves. To publish events for one, wrap an UPDATE or a
    DELETE in `track`, or call `publish_created` after an INSERT. Call `disconnect` to stop watching
    the model.
    """

    def __init__(
        self,
        model: type,
        prefix: str,
        *,
        tenant: str | watching.OfInstance,
        fields: Iterable[str],
        data: watching.OfInstance | None,
    ) -> None:
        mapper: object = inspect(model, raiseerr=False) if isinstance(model, type) else None
        if not isinstance(mapper, Mapper):
            raise ConfigurationError(f"watch takes a class that SQLAlchemy maps, not {model!r}.")
        if isinstance(tenant, str) and watching_columns.is_relationship(mapper, tenant):
            raise ConfigurationError(
                f"Cannot watch {model.__name__}: the tenant {tenant!r} is a relationship. "
                "Give the column of its foreign key, or a function."
            )
        self._mapper: Mapper[Any] = mapper
        columns = watching_columns.stored_columns(mapper)
        super().__init__(
            model,
            prefix,
            tenant=tenant,
            fields=fields,
            data=data,
            key_names=watching_columns.key_names(mapper),
            field_names=columns,
            type_of=lambda name: watching_columns.value_type(columns[name]),
            refusals=watching_columns.refusals(mapper),
        )
        self._stop_following_flushes = watching_flush.start(self)

    def _stop_listening(self) -> None:
        self._stop_following_flushes()

    @contextmanager
    def track(
        self, session: Session | scoped_session[Session], condition: ColumnElement[bool]
    ) -> Iterator[ColumnElement[bool]]:
        """Publish an event for each matching row that the `with` block changes or deletes.

        The matching rows are those that meet `condition` when the block starts.

        Use this around a bulk UPDATE or DELETE, or a statement that the database cascades. The
        session is flushed first, and the rows stay locked until its transaction ends. The block
        runs in a savepoint, so an exception undoes it. The block must not commit.

        `with … as locked` gives a condition that only the locked rows meet. Use that condition in
        your statement. Your original condition could also match a row that another transaction has
        since added or changed, and the change to that row would not be published.
        """
        session = sync_session(session)
        if not _is_condition(condition):
            raise ConfigurationError(
                f"track takes a condition, such as {self._example_condition}, "
                f"not {type(condition).__name__}."
            )
        if not self.is_active:
            yield condition
            return
        require_transactions(flushing_connection(session, self._mapper), self)
        session.flush()
        with closing(RowReader(session)) as reader:
            reader.exclude_other_writers(self._mapper)
            keys = reader.matching_keys(self, self._mapper, condition)
            is_locked = reader.narrowed(self, self._mapper, condition, keys)
            keys = self.untracked(session, keys)
            before = self.frozen(reader.read(self, self._mapper, keys))
        with session.begin_nested() as savepoint:
            with self.tracking(session, before), _refusing_to_commit(session):
                yield is_locked
                if not savepoint.is_active:  # The block has rolled the transaction back.
                    return
                session.flush()
            with closing(RowReader(session)) as reader:
                changes = list(self.changes_of_rows(before, reader.read(self, self._mapper, keys)))
            publish_changes(session, changes)

    @asynccontextmanager
    async def atrack(
        self, session: "AnyAsyncSession", condition: ColumnElement[bool]
    ) -> AsyncIterator[ColumnElement[bool]]:
        """Publish an event for each matching row that the `async with` block changes or deletes.

        This is the async version of `track`.
        """
        run, block = as_async_session(session).run_sync, ExitStack()
        is_locked = await run(lambda inner: block.enter_context(self.track(inner, condition)))
        try:
            yield is_locked
        except BaseException as error:
            details = type(error), error, error.__traceback__
            await run(lambda _: block.__exit__(*details))
            raise
        await run(lambda _: block.close())

    def publish_created(
        self, session: Session | scoped_session[Session], rows: ColumnElement[bool] | Iterable[Any]
    ) -> None:
        """Publish `created` for rows that a bulk INSERT has added in the session's transaction.

        `rows` is a condition that the new rows meet, or a list of their instances or primary keys.
        """
        session = sync_session(session)
        if not self.is_active:
            return
        with closing(RowReader(session)) as reader:
            if _is_condition(rows):
                keys = reader.matching_keys(self, self._mapper, rows)
            else:
                keys = self._keys_of(rows)
            created = reader.read(self, self._mapper, keys).values()
            untracked = {row.key: row for row in created if not self.is_tracked(session, row.key)}
            changes = list(self.changes_of_rows({}, untracked))
        publish_changes(session, changes)

    async def apublish_created(
        self, session: "AnyAsyncSession", rows: ColumnElement[bool] | Iterable[Any]
    ) -> None:
        """Publish `created` for inserted rows. This is the async form of `publish_created`."""
        await as_async_session(session).run_sync(self.publish_created, rows)

    @property
    def _example_condition(self) -> str:
        return f"{self.model.__name__}.{self.key_names[0]}.in_(…)"

    def _keys_of(self, rows: object) -> list[Key]:
        """Return the primary key of each instance, result row, tuple or single value."""
        if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
            raise ConfigurationError(
                f"publish_created takes a condition, such as {self._example_condition}, or a list "
                f"of instances or primary keys, not {type(rows).__name__}."
            )
        keys = []
        for position, row in enumerate(rows):
            key = tuple(row) if isinstance(row, tuple | Row) else (row,)
            if key and isinstance(instance := key[0], self.model):
                key = instance_state(instance).identity or tuple(
                    self._mapper.primary_key_from_instance(instance)
                )
            if len(key) != len(self.key_names) or not all(map(_can_be_in_a_key, key)):
                raise ConfigurationError(
                    f"rows[{position}] is neither a stored {self.model.__name__} nor its primary "
                    f"key ({', '.join(self.key_names)}). Have the INSERT return the keys."
                )
            keys.append(key)
        return keys


def _can_be_in_a_key(value: object) -> bool:
    is_instance = inspect(value, raiseerr=False) is not None
    return value is not None and isinstance(value, Hashable) and not is_instance


def _is_condition(candidate: object) -> TypeGuard[ColumnElement[bool]]:
    return isinstance(candidate, ColumnElement | TextClause | QueryableAttribute)


@contextmanager
def _refusing_to_commit(session: Session) -> Iterator[None]:
    """Raise `ConfigurationError` if the block commits the open savepoint or the whole transaction.

    The block may still open and release savepoints of its own.
    """
    savepoint = session.get_nested_transaction()

    def refuse(committing: Session) -> None:
        if committing.get_nested_transaction() is savepoint:
            raise ConfigurationError(
                "A commit inside `track` would store changes without their events. "
                "Commit after the block."
            )

    event.listen(session, "before_commit", refuse)
    try:
        yield
    finally:
        event.remove(session, "before_commit", refuse)
