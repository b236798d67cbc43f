"""Locks and reads the stored rows of a watched Django model."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.core.exceptions import ValidationError
from django.db import connections, models, transaction

from ...base.paging import pages
from ...hub.events.watching import Key, Snapshot, Watch
from .watching_fields import key_fields, stored_fields

#: The keys in one query. Old versions of SQLite take 999 parameters, and nest 1,000 conditions.
_PAGE_SIZE, _SQLITE_PARAMETERS = 5000, 900


def tables_of(model: Any) -> list[Any]:
    """Return the concrete models whose tables hold a part of the model's rows, parents first."""
    concrete = model._meta.concrete_model
    ancestors = (parent._meta.concrete_model for parent in concrete._meta.get_parent_list())
    return list(dict.fromkeys([*reversed(list(ancestors)), concrete]))


class StoredRows:
    """Reads a watched model's rows from the database, including those that its managers hide."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        model: Any = watch.model
        self._model = model
        self._key_fields = key_fields(self._model)
        fields = stored_fields(self._model)
        names = [*watch.names, *filter(None, [watch.tenant_field])]
        loaded = model._meta.concrete_fields if watch.needs_instance else map(fields.get, names)
        self._columns = list(dict.fromkeys(field.attname for field in loaded if field))
        self._positions = {name: self._columns.index(fields[name].attname) for name in names}

    @contextmanager
    def transaction(self, alias: str) -> Iterator[None]:
        """Run the block in a transaction or a savepoint, in which `read` can lock rows."""
        with transaction.atomic(alias):
            self.lock_sqlite(alias)
            yield

    def lock_sqlite(self, alias: str) -> None:
        """Take SQLite's write lock, with a statement that changes nothing.

        Call this before reading. In SQLite, a transaction that reads and then writes does not wait
        for another writer. It fails at once with "database is locked".
        """
        if (database := connections[alias]).vendor == "sqlite":
            field, quote = self._key_fields[0], database.ops.quote_name
            table, column = quote(field.model._meta.db_table), quote(field.column)
            with database.cursor() as cursor:
                cursor.execute(f"UPDATE {table} SET {column} = {column} WHERE 0")

    def key_of(self, instance: object) -> Key | None:
        """Return an instance's primary key as it would be read back, or `None` if it has none."""
        parts = [vars(instance).get(field.attname) for field in self._key_fields]
        if len(parts) == 1 and parts[0] is None:  # A child model may have only its parent link.
            parts = [getattr(instance, "pk", None)]
        if any(map(is_unset, parts)):
            return None
        try:
            pairs = zip(self._key_fields, parts, strict=True)
            return tuple(field.to_python(part) for field, part in pairs)
        except ValidationError:  # Django raises its usual error when the key reaches a query.
            return tuple(parts)

    def with_keys(self, query: Any, keys: Iterable[Key]) -> Any:
        """Return the queryset, narrowed to the rows with these keys."""
        return query.filter(pk__in=[key if len(key) > 1 else key[0] for key in keys])

    def read_keys(
        self, alias: str, keys: Iterable[Key], prefetch: Sequence[Any] = ()
    ) -> dict[Key, Snapshot]:
        """Lock and read the rows with these keys, in the order of the keys' values."""
        width, rows = len(self._key_fields), dict[Key, Snapshot]()
        is_limited = connections[alias].vendor == "sqlite" or width > 1
        size = _SQLITE_PARAMETERS // width if is_limited else _PAGE_SIZE
        wanted = sorted(key if width > 1 else key[0] for key in keys)
        for page in pages(wanted, size):
            rows |= self.read(alias, {"pk__in": page}, prefetch)
        return rows

    def read(
        self, alias: str, lookup: dict[str, Any], prefetch: Sequence[Any] = ()
    ) -> dict[Key, Snapshot]:
        """Lock and read the rows that match the lookup.

        `prefetch` names related objects to load for the functions `tenant` and `data`.
        """
        # PostgreSQL's weaker lock, which an UPDATE takes too, lets other rows refer to this one.
        no_key = connections[alias].features.has_select_for_no_key_update
        query = models.QuerySet[Any](self._model, using=alias).select_for_update(no_key=no_key)
        rows = list(query.filter(**lookup).order_by("pk").values_list(*self._columns))
        instances: list[Any] = [None] * len(rows)
        if self._watch.needs_instance:
            instances = [self._model.from_db(alias, self._columns, row) for row in rows]
            models.prefetch_related_objects(instances, *prefetch)
        snapshots = (
            self._watch.snapshot({name: row[at] for name, at in self._positions.items()}, instance)
            for row, instance in zip(rows, instances, strict=True)
        )
        return {snapshot.key: snapshot for snapshot in snapshots}


def is_unset(key_value: object) -> bool:
    """Return whether a primary key field has no value yet, as with `db_default` before a save."""
    return key_value is None or hasattr(key_value, "resolve_expression")


def lookup_for(instance: Any, table: Any) -> dict[str, Any] | None:
    """Return the `filter()` arguments that find the instance's row in `table`, a concrete model.

    Return `None` if the instance has no primary key yet.
    """
    value = instance._get_pk_val(table._meta)
    if value is None:
        # Django fills a parent's missing key from the child's link to that parent.
        path = instance._meta.concrete_model._meta.get_path_to_parent(table)
        links = (getattr(instance, step.join_field.attname) for step in reversed(path))
        value = next((link for link in links if link is not None), None)
    if any(map(is_unset, value if isinstance(value, tuple) else [value])):
        return None
    return {table._meta.pk.attname: value}
