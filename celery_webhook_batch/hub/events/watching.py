"""The rules of `watch`, which turn a row's values before and after a write into events.

Each ORM has a subclass of `Watch`. The subclass reads the stored row before the write, with a lock,
and again after it, and publishes what `Watch.changes` returns in the transaction of the write.

Bulk statements bypass the ORM's hooks, so they publish nothing by themselves. For those, the
application calls one of two methods that every subclass has:

- `track(rows)` is a context manager. It locks and reads the rows that a query selects, reads the
  same rows again after its block, and publishes the differences. It yields the query, narrowed to
  the locked rows, since other transactions can make more rows match the original query meanwhile.
- `publish_created(rows)` publishes `created` for rows that a bulk statement has inserted.
"""

import difflib
import inspect
import json
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from threading import Event
from typing import Any, NamedTuple

from ...base.blocks import block, setting
from ...config import catalogue, watched_types
from ...errors import ConfigurationError
from ..endpoints import validation
from . import watched_schemas
from .watched_values import ValueType, as_sent, detached, is_same

#: The values of a row's primary key, as they are read from the database.
Key = tuple[Any, ...]
#: Takes an instance of the watched model that holds the stored values.
OfInstance = Callable[[Any], Any]

#: Each enclosing `not_watching` block has an event here, which is set when the block ends.
_silent_blocks: ContextVar[tuple[Event, ...]] = ContextVar("silent_blocks", default=())
_open_blocks: ContextVar[tuple["_TrackedRows", ...]] = ContextVar("open_blocks", default=())
#: The connected watches, keyed by their casefolded prefixes.
_watches: dict[str, "Watch"] = {}


@block
def not_watching() -> Iterator[None]:
    """Turn every `watch` off inside the block, for example during an import.

    Watches are also off in an asyncio task that is started inside the block, until the block ends.
    Other threads and tasks are not affected, and neither are your own calls of `publish`.
    """
    has_ended = Event()
    try:
        yield from setting(_silent_blocks, (*_silent_blocks.get(), has_ended), "not_watching")
    finally:
        has_ended.set()  # A task that was started in the block keeps a copy of the context.


def is_watching() -> bool:
    """Return whether the caller is outside every `not_watching` block that is still open."""
    return all(has_ended.is_set() for has_ended in _silent_blocks.get())


class Change(NamedTuple):
    """An event about a created, updated or deleted row, which has yet to be published."""

    tenant: str
    event_type: str
    data: dict[str, Any]
    ordering_key: str


@dataclass
class Snapshot:
    """The stored state of one row at one moment."""

    key: Key
    tenant: str | None
    #: The values of the primary key and of the watched fields, by name.
    values: Mapping[str, Any]
    build_object: Callable[[], Any]

    @cached_property
    def sent_object(self) -> Any:
        """The row as an event shows it, under the key `object` of the event's data.

        The value is built on first use, and then cached.
        """
        return self.build_object()


@dataclass
class _TrackedRows:
    """The rows whose changes will be published when a `track` block, or a model's save, ends."""

    watch: "Watch"
    scope: object
    keys: Container[Key]


class Watch:
    """Publishes the changes of one model's rows, until `disconnect` is called."""

    def __init__(
        self,
        model: type,
        prefix: str,
        *,
        tenant: str | OfInstance,
        fields: Iterable[str],
        data: OfInstance | None,
        key_names: Sequence[str],
        field_names: Collection[str],
        type_of: Callable[[str], ValueType],
        refusals: Mapping[str, str],
    ) -> None:
        """Validate the arguments of `watch`, and add the three event types to the catalogue.

        The subclass for each ORM supplies the last four arguments. `key_names` names the fields of
        the primary key, and `field_names` names all the fields that can be watched. `type_of`
        returns the schema and an example for one of those fields. `refusals` maps the names that
        cannot be watched to the reason, such as "is a relationship".
        """
        self.model, self.key_names = model, tuple(key_names)
        try:
            self.prefix = _clean_prefix(prefix)
            self.fields = _clean_fields(fields, field_names, refusals)
            _check_tenant(tenant, model, field_names)
            if data is not None:
                _check_function("data", data, "a function that takes the instance")
            #: The names in an event's `object`: the primary key, and then the watched fields.
            self.names = tuple(dict.fromkeys([*key_names, *self.fields]))
            value_types = {name: type_of(name) for name in self.names}
            self._unregister = watched_types.register(
                watched_schemas.event_types(
                    self.prefix, value_types, self.fields, has_own_data=data is not None
                )
            )
        except ValueError as error:
            raise ConfigurationError(f"Cannot watch {model.__name__}: {error}.") from None
        self._tenant, self._data = tenant, data
        #: The field that holds the tenant, or `None` if a function or a property gives the tenant.
        self.tenant_field = tenant if isinstance(tenant, str) and tenant in field_names else None
        #: Whether `snapshot` needs an instance, because the application's code has to see one.
        self.needs_instance = data is not None or self.tenant_field is None
        _watches[self.prefix.casefold()] = self

    def __repr__(self) -> str:
        return f"<Watch of {self.model.__name__} as {self.prefix!r}>"

    def disconnect(self) -> None:
        """Stop watching, and take the three event types out of the catalogue."""
        if self._is_connected:
            del _watches[self.prefix.casefold()]
            self._unregister()
            self._stop_listening()

    def _stop_listening(self) -> None:
        """Remove the hooks that the subclass has put into its ORM. This is called once."""
        raise NotImplementedError

    @property
    def _is_connected(self) -> bool:
        return _watches.get(self.prefix.casefold()) is self

    @property
    def is_active(self) -> bool:
        """Whether the watch is connected, and the caller is not inside `not_watching`."""
        return is_watching() and self._is_connected

    def snapshot(self, stored: Mapping[str, Any], instance: object = None) -> Snapshot:
        """Build a `Snapshot` of a row, from values that were just read from the database.

        `stored` maps field names to values. It must have each of `self.names`, and
        `self.tenant_field` if that is set. The values are not copied, so they must not be mutated
        afterwards. If `self.needs_instance` is true, pass a model instance of the same row as
        `instance`.
        """
        if self.tenant_field:
            tenant = stored[self.tenant_field]
        elif isinstance(self._tenant, str):
            tenant = getattr(instance, self._tenant)
        else:
            tenant = self._tenant(instance)
        values = {name: stored[name] for name in self.names}

        def build_object() -> Any:
            if self._data is not None:
                return detached(self._data(instance))
            return {name: as_sent(value) for name, value in values.items()}

        # An empty string is how a text column that is not nullable says "none".
        tenant_name = None if tenant in (None, "") else validation.tenant_argument(tenant)
        key = tuple(values[name] for name in self.key_names)
        return Snapshot(key, tenant_name, values, build_object)

    def frozen(self, rows: dict[Key, Snapshot]) -> dict[Key, Snapshot]:
        """Build and cache the `sent_object` of each snapshot now, and return `rows`.

        `sent_object` is the row as an event shows it, and is normally built on first use. Call this
        before a write that may delete a row or move it to another tenant. If the application's
        `data` function ran after such a write, it could find related rows gone, or could read
        values that belong to the new tenant.
        """
        if self._data is not None:
            for row in rows.values():
                if row.tenant is not None:
                    _ = row.sent_object
        return rows

    def changes(self, before: Snapshot | None, after: Snapshot | None) -> list[Change]:
        """Return the events for one write to a row.

        `before` is `None` for an inserted row, and `after` is `None` for a deleted one. A change of
        tenant or of primary key gives a `deleted` event and then a `created` event.
        """
        if before and after and (before.tenant, before.key) == (after.tenant, after.key):
            old, new = before.values, after.values
            changed = [name for name in self.fields if not is_same(old[name], new[name])]
            if not changed:
                return []
            details: dict[str, Any] = {"changed": changed}
            if self._data is None:
                details["previous"] = {name: as_sent(old[name]) for name in changed}
            return self._events("updated", after, details)
        return self._events("deleted", before, {}) + self._events("created", after, {})

    def changes_of_rows(
        self, before: Mapping[Key, Snapshot], after: Mapping[Key, Snapshot]
    ) -> Iterator[Change]:
        """Yield the events for a write to any number of rows."""
        for key in {**before, **after}:
            yield from self.changes(before.get(key), after.get(key))

    def _events(self, action: str, row: Snapshot | None, details: dict[str, Any]) -> list[Change]:
        """Return a list that holds the row's `created`, `updated` or `deleted` event.

        The list is empty if `row` is `None`, or if the row has no tenant.
        """
        if row is None or row.tenant is None:
            return []
        ordering_key = self.prefix + json.dumps([str(as_sent(part)) for part in row.key])
        data = {"object": row.sent_object, **details}
        return [Change(row.tenant, f"{self.prefix}.{action}", data, ordering_key)]

    def untracked(self, scope: object, keys: Iterable[Key]) -> list[Key]:
        """Return the keys of the rows that no enclosing `track` block or save will publish."""
        return [key for key in keys if not self.is_tracked(scope, key)]

    @contextmanager
    def tracking(self, scope: object, keys: Container[Key]) -> Iterator[None]:
        """Mark these rows as tracked during the `with` block, so that nothing else publishes them.

        The caller publishes their net changes after the block. `scope` is the connection or the
        session whose transaction has locked the rows.
        """
        rows = _TrackedRows(self, scope, keys)
        token = _open_blocks.set((*_open_blocks.get(), rows))
        try:
            yield
        finally:
            rows.keys = ()  # A task that was started in the block keeps a copy of the context.
            _open_blocks.reset(token)

    def is_tracked(self, scope: object, key: Key) -> bool:
        """Return whether an enclosing `track` block or save will publish the row's change.

        The enclosing code compares the row before and after all of its writes. So a save, a
        deletion, a `track` block or a `publish_created` inside it must not publish the row too.
        """
        return any(
            rows.watch is self and rows.scope is scope and key in rows.keys
            for rows in _open_blocks.get()
        )


def _clean_prefix(prefix: object) -> str:
    try:
        if not isinstance(prefix, str):
            raise ValueError
        name = catalogue.clean_name(prefix)
        catalogue.clean_name(f"{name}.created")
    except ValueError:
        raise ValueError(
            f'the prefix of its event types must be a name such as "order", not {prefix!r}'
        ) from None
    if other := _watches.get(name.casefold()):
        raise ValueError(
            f"{other.model.__name__} is already watched as {other.prefix!r}. "
            "Call watch once, or choose another prefix"
        )
    return name


def _clean_fields(
    fields: object, field_names: Collection[str], refusals: Mapping[str, str]
) -> tuple[str, ...]:
    if isinstance(fields, str | bytes) or not isinstance(fields, Iterable):
        raise ValueError(f'fields must be a list of names, such as ["status"], not {fields!r}')
    # A set is sorted, so that the schemas are the same in every process.
    names = sorted(fields, key=str) if isinstance(fields, set | frozenset) else list(fields)
    if not names:
        raise ValueError("fields must name at least one field")
    for name in names:
        if not isinstance(name, str):
            raise ValueError(f"fields takes the names of fields, not a {type(name).__name__}")
        if name in refusals:
            raise ValueError(f"{name!r} {refusals[name]}")
        if name not in field_names:
            raise ValueError(f"it has no field {name!r}{_suggestion(name, field_names)}")
    return tuple(dict.fromkeys(names))


def _check_tenant(tenant: object, model: type, field_names: Collection[str]) -> None:
    if not isinstance(tenant, str):
        _check_function("tenant", tenant, "an attribute's name or a function")
    elif tenant not in field_names:
        if not any(tenant in vars(base) for base in model.__mro__):
            raise ValueError(
                f"it has no attribute {tenant!r} for the tenant{_suggestion(tenant, field_names)}. "
                "To reach the tenant through a related object, pass a function"
            )
        if inspect.isfunction(inspect.getattr_static(model, tenant)):
            raise ValueError(f"{tenant!r} is a method, so pass tenant={model.__name__}.{tenant}")


def _check_function(argument: str, function: object, expected: str) -> None:
    if not callable(function):
        raise ValueError(f"{argument} must be {expected}, not {type(function).__name__}")
    if any(map(inspect.iscoroutinefunction, (function, type(function).__call__))):
        raise ValueError(f"{argument} must be an ordinary function, not an async one")


def _suggestion(name: str, field_names: Collection[str]) -> str:
    nearest = difflib.get_close_matches(name, field_names, n=1)
    return f" (the nearest is {nearest[0]!r})" if nearest else ""
