"""Publishes an event when a row of a Django model is created, changed or deleted.

Every event is built from the row as the database holds it, and never from the caller's instance,
which may be stale or hold expressions. The row stays locked from the read before the write until
the commit, so the events about one row are in the order of the commits.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar, cast
from weakref import WeakKeyDictionary

from django.db import connections, models, router
from django.db.models.signals import class_prepared, post_delete, pre_delete

from ...base.encoding import AppId
from ...errors import ConfigurationError, InvalidEvent
from ...hub.core import DatabaseHub
from ...hub.events import watched_publishing
from ...hub.events.watching import Change, Key, Snapshot, Watch, not_watching
from ...intake.intake import intake_for
from ...runtime.celery_apps import find_celery_app
from . import watching_fields, watching_saves
from .databases import primary_alias
from .publishing import publish
from .schemas import switches_schemas
from .watching_deletions import Deletion
from .watching_rows import StoredRows, lookup_for, tables_of
from .watching_saves import BeforeWrite, Save

__all__ = ["ModelWatch", "not_watching", "watch"]

M = TypeVar("M", bound=models.Model)


def watch(
    model: type[M],
    prefix: str,
    *,
    tenant: str | Callable[[M], AppId | None],
    fields: Iterable[str],
    data: Callable[[M], object] | None = None,
) -> "ModelWatch[M]":
    """Publish `<prefix>.created`, `.updated` and `.deleted` in the transaction of each change.

    `tenant` is the name of an attribute, or a function that takes the instance. An object whose
    tenant is `None` publishes nothing. An update is published only if one of `fields` changed. The
    event's `object` has the primary key and `fields`, or is what `data(instance)` returns.

    Bulk statements such as `QuerySet.update` and `bulk_create` publish nothing by themselves. Use
    the result's `track` and `publish_created` for them.

    Raises `ConfigurationError` for a bad argument, such as an unknown field.
    """
    if not (isinstance(model, type) and issubclass(model, models.Model)) or model is models.Model:
        raise ConfigurationError(f"watch takes the class of a Django model, not {model!r}.")
    if model._meta.abstract:
        raise ConfigurationError(
            f"Cannot watch {model.__name__}: it is abstract, and its subclasses' primary keys "
            "could collide. Watch each subclass under a prefix of its own."
        )
    if model._meta.auto_created:
        raise ConfigurationError(
            f"Cannot watch {model.__name__}: Django sends no signals for an automatic through "
            "model. Define the through model yourself."
        )
    return ModelWatch(model, prefix, tenant, fields, data)


class _Selection(NamedTuple):
    """The rows that were passed to `track` or `publish_created`."""

    alias: str
    #: For a queryset, this runs its query when it is first iterated.
    keys: Iterable[Key]
    prefetch: Sequence[Any]
    #: The caller's queryset, or `None` for a list or a queryset that cannot be filtered further.
    query: Any


class ModelWatch(Watch, Generic[M]):
    """The object that `watch` returns.

    Bulk statements publish no events by themselves. To publish events for one, wrap it in `track`,
    or call `publish_created` after `bulk_create`. Call `disconnect` to stop watching the model.
    """

    def __init__(
        self,
        model: type[M],
        prefix: str,
        tenant: str | Callable[[M], AppId | None],
        fields: Iterable[str],
        data: Callable[[M], object] | None,
    ) -> None:
        stored = watching_fields.stored_fields(model)
        super().__init__(
            model,
            prefix,
            tenant=tenant,
            fields=fields,
            data=data,
            key_names=[field.attname for field in watching_fields.key_fields(model)],
            field_names=stored,
            type_of=lambda name: watching_fields.value_type(stored[name]),
            refusals=watching_fields.refusals(model),
        )
        self._rows, self._tables = StoredRows(self), tables_of(model)
        self._concrete = self._tables[-1]
        read = [stored[name] for name in (*self.fields, self.tenant_field) if name]
        #: A save whose `update_fields` has none of these names cannot cause an event. This is
        #: `None` if any column can matter, through a generated field or the tenant's function.
        self._relevant_names = (
            {name for field in read for name in (field.name, field.attname)}
            if self.tenant_field and not any(map(watching_fields.is_generated, read))
            else None
        )
        #: The running deletions, keyed by their `atomic` blocks.
        self._deletions = WeakKeyDictionary[object, Deletion]()
        self._undo: list[Callable[[], object]] = []
        self._listen()

    @contextmanager
    def track(self, rows: Iterable[M]) -> Iterator["models.QuerySet[M]"]:
        """Publish an event for each of `rows` that the `with` block changes or deletes.

        `rows` is a queryset or a list of instances.

        Use this around statements that bypass `save` and `delete`, such as `QuerySet.update`. The
        block runs in a transaction, with the rows locked. Each row's net change is published once
        when the block ends, even if the block also saves or deletes the row.

        `with … as locked` gives a queryset of only the locked rows. Run your statement on that
        queryset. Your original filter could also match a row that another transaction has since
        added or changed, and the change to that row would not be published.
        """
        alias, keys, prefetch, query = self._selection(rows, "track")
        all_rows = models.QuerySet[M](self.model, using=alias)
        if not self.is_active:
            yield self._rows.with_keys(all_rows, keys) if query is None else query
            return
        database = connections[alias]
        with self._rows.transaction(alias):
            untracked = self.untracked(database, keys)
            before = self.frozen(self._rows.read_keys(alias, untracked, prefetch))
            # On SQLite no other transaction can write, so no more rows can match.
            if query is None or database.vendor != "sqlite":
                query = self._rows.with_keys(all_rows if query is None else query, keys)
            with self.tracking(database, before):
                yield query
            after = self._rows.read_keys(alias, before, prefetch)
            _publish(alias, self.changes_of_rows(before, after))

    def publish_created(self, rows: Iterable[M]) -> None:
        """Publish a `created` event for each of `rows`, a queryset or the result of `bulk_create`.

        Call this in the transaction that inserted the rows. If the call is inside a `track` block,
        the rows that were passed to `track` are skipped, because they are not new.
        """
        if self.is_active:
            alias, keys, prefetch, _ = self._selection(rows, "publish_created")
            with self._rows.transaction(alias):
                untracked = self.untracked(connections[alias], keys)
                created = self._rows.read_keys(alias, untracked, prefetch)
                _publish(alias, self.changes_of_rows({}, created))

    def _selection(self, rows: Any, method: str) -> _Selection:
        """Validate the `rows` that were passed to `track` or `publish_created`, and describe them.

        `method` is the name of the calling method, for error messages.
        """
        rows = rows.all() if isinstance(rows, models.Manager) else rows
        wrong = f"{method} takes a queryset or a list of {self._concrete.__name__} instances, not"
        keys: Iterable[Any]
        if isinstance(rows, models.QuerySet):
            query: Any = rows
            if not issubclass(query.model, self._concrete):
                raise InvalidEvent(f"{wrong} a queryset of {query.model.__name__}.")
            alias = query._db or router.db_for_write(query.model, **query._hints)
            query = query.using(alias)
            keys, prefetch = query.values_list(*self.key_names), query._prefetch_related_lookups
            if query.query.is_sliced or query.query.combinator:
                query = None
        elif isinstance(rows, Iterable):
            instances, prefetch, query = list(rows), (), None
            for instance in instances:
                if not isinstance(instance, self._concrete):
                    raise InvalidEvent(f"{wrong} a list with a {type(instance).__name__}.")
            keys = [key for key in map(self._rows.key_of, instances) if key]
            if len(keys) < len(instances):
                raise InvalidEvent(
                    f"{method} got an instance with no primary key. bulk_create sets none on "
                    "MySQL or with ignore_conflicts, so pass a queryset of the rows instead."
                )
            aliases = {router.db_for_write(type(row), instance=row) for row in instances}
            if len(aliases) > 1:
                raise InvalidEvent(f"{method} takes the rows of one database at a time.")
            alias = aliases.pop() if aliases else router.db_for_write(self._concrete)
        else:
            raise InvalidEvent(f"{wrong} a {type(rows).__name__}.")
        return _Selection(alias, keys, prefetch, query)

    def _listen(self) -> None:
        # Saving a parent or a sibling model also writes a part of a watched row.
        for table in self._tables:
            if not any(issubclass(table, other) for other in self._tables if other is not table):
                self._undo.append(watching_saves.observe(table, partial(self._saving, table)))
        class_prepared.connect(self._listen_to_deletions, weak=False)
        self._undo.append(partial(class_prepared.disconnect, self._listen_to_deletions))
        classes = [self._concrete]
        while classes:
            self._listen_to_deletions(model := classes.pop())
            classes += model.__subclasses__()

    def _listen_to_deletions(self, sender: Any, **_: object) -> None:
        """Connect to the deletion signals of `sender`, if it is the watched model or a proxy.

        A child model needs no receiver, since deleting it sends the signals for its parent too. A
        receiver for all senders would turn off Django's fast deletes for every model.
        """
        if sender._meta.concrete_model is self._concrete:
            for signal, receiver in ((pre_delete, self._deleting), (post_delete, self._deleted)):
                signal.connect(receiver, sender=sender, weak=False)
                self._undo.append(partial(signal.disconnect, receiver, sender=sender))

    def _stop_listening(self) -> None:
        while self._undo:
            self._undo.pop()()

    @contextmanager
    def _saving(self, table: Any, save: Save) -> Iterator[BeforeWrite]:
        """Wrap one save of an instance, and publish the change that it makes to the watched row.

        `table` is the concrete model by whose primary key the row is looked up. With multi-table
        inheritance, that can be a parent of the instance's model. The yielded function must be
        called just before the save writes: it locks and reads the old row.
        """
        if not self.is_active or self._is_irrelevant(save):
            yield lambda: False
            return
        instance, alias = save.instance, save.alias
        database, rows = connections[alias], self._rows
        saved = _RowsOfSave(partial(self._key_of, instance))

        def read_old_row() -> bool:
            """Lock and read the row, and return whether the save has to be an insert.

            A missing row cannot be locked, so an update could overwrite a concurrent insert and
            publish a second `created`.
            """
            if self._is_tracked(database, instance):
                return False
            saved.lookup = lookup_for(instance, table)
            has_one_table = instance._meta.concrete_model is table is self._concrete
            if saved.lookup is None or (has_one_table and _always_inserts(save)):
                saved.before = {}
                return False
            saved.before = self.frozen(rows.read(alias, saved.lookup))
            return has_one_table and not (saved.before or save.force_update or save.update_fields)

        with rows.transaction(alias):
            # A `post_save` receiver may save the row again. Only the net change is published.
            with self.tracking(database, saved):
                yield read_old_row
            if (before := saved.before) is None:
                return
            written = lookup_for(instance, table)
            after = rows.read(alias, written) if written else {}
            if written != saved.lookup:
                after |= rows.read_keys(alias, before)
            for key in [key for key in before | after if self.is_tracked(database, key)]:
                before.pop(key, None)
                after.pop(key, None)
            _publish(alias, self.changes_of_rows(before, after))
            # A signal's receiver may have saved a row that a running deletion has already read.
            for deletion in filter(None, map(self._deletions.get, database.atomic_blocks)):
                resaved = {key: after[key] for key in after if key in deletion.rows}
                deletion.rows |= self.frozen(resaved)

    def _is_irrelevant(self, save: Save) -> bool:
        if save.update_fields is None or self._relevant_names is None:
            return False
        return self._relevant_names.isdisjoint(save.update_fields)

    def _key_of(self, instance: object) -> Key | None:
        return self._rows.key_of(instance) if isinstance(instance, self._concrete) else None

    def _is_tracked(self, database: object, instance: object) -> bool:
        key = self._key_of(instance)
        return key is not None and self.is_tracked(database, key)

    def _deleting(self, instance: Any, using: str, **_: object) -> None:
        """Arrange to lock and read a row that is about to be deleted.

        Django sends every `pre_delete` of a cascade before it deletes anything, so the row's
        related objects still exist.
        """
        database, key = connections[using], self._key_of(instance)
        if self.is_active and database.atomic_blocks and key and not self.is_tracked(database, key):
            block = database.atomic_blocks[-1]
            if block not in self._deletions:
                self._rows.lock_sqlite(using)
                self._deletions[block] = Deletion(
                    database, lambda keys: self.frozen(self._rows.read_keys(using, keys))
                )
            # The next statement may be a receiver's, which has switched to another tenant's schema,
            # or has changed a "current tenant" that the application's functions use.
            if self.needs_instance or switches_schemas(using):
                self._deletions[block].read_now(key)
            else:
                self._deletions[block].read_before_next_statement(key)

    def _deleted(self, using: str, **_: object) -> None:
        """Publish a `deleted` event for every watched row that one `delete()` call has removed.

        Django sends `post_delete` for each row. The first of those signals publishes all the
        events.
        """
        blocks = connections[using].atomic_blocks
        if blocks and (deletion := self._deletions.pop(blocks[-1], None)):
            # A signal's receiver may have started this deletion inside another of the same rows.
            for outer in filter(None, map(self._deletions.get, blocks)):
                for key in deletion.rows:
                    outer.rows.pop(key, None)
            _publish(using, self.changes_of_rows(deletion.rows, {}))


class _RowsOfSave:
    """Answers `key in rows` with whether a save in progress is writing the row with that key.

    The instance's current primary key is read at each test, since a new row may get its key only
    from the INSERT.
    """

    def __init__(self, current_key: Callable[[], Key | None]) -> None:
        self._current_key = current_key
        #: The row before the write. This is `None`, and no key is contained, until it is read.
        self.before: dict[Key, Snapshot] | None = None
        #: The lookup with which the row was read.
        self.lookup: dict[str, Any] | None = None

    def __contains__(self, key: object) -> bool:
        return self.before is not None and (key in self.before or key == self._current_key())


def _always_inserts(save: Save) -> bool:
    """Return whether Django will run this save as an INSERT, without trying an UPDATE first.

    The answer is valid only for a model that does not use multi-table inheritance.
    """
    key = save.instance._meta.pk
    # Django 4.2 ignores a default that is false, such as "".
    has_default_key = save.instance._state.adding and key.has_default() and bool(key.default)
    return save.force_insert or (has_default_key and not save.force_update)


def _publish(alias: str, changes: Iterable[Change]) -> None:
    """Publish the events in the open transaction of the database `alias`."""
    if not (changes := list(changes)):
        return
    intake = intake_for(find_celery_app())
    if len(changes) > 1 and intake.is_live and alias == primary_alias():
        watched_publishing.write(cast(DatabaseHub, intake.runtime.hub), changes)
        return
    for tenant, event_type, data, ordering_key in changes:
        publish(event_type, data, tenant=tenant, ordering_key=ordering_key, using=alias)
