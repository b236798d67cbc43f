"""Keeps the event types that `watch` declares, and merges them with the setting `event_types`.

`watch` usually runs while the application's models are imported, which may be before or after the
settings are loaded. The watched types therefore belong to the process, and not to one `Settings`.
"""

import gc
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ..errors import ConfigurationError
from .catalogue import Catalogue, EventType


class _Settings(Protocol):
    @property
    def event_types(self) -> Catalogue | None: ...


_lock = threading.RLock()
#: The watched types. Each change replaces the mapping, so that readers need no lock.
_watched: Catalogue = {}
#: The setting, the watched types and the result of the latest merge.
_latest_merge: tuple[Catalogue | None, Catalogue, Catalogue] = (None, _watched, _watched)
#: Returns the settings that were loaded last, or `None` if they are no longer in use.
_latest_settings: Callable[[], _Settings | None] = lambda: None  # noqa: E731


def register(event_types: Sequence[EventType]) -> Callable[[], None]:
    """Add the types of one `watch` to the catalogue, and return a function that removes them.

    Raise `ConfigurationError`, and add nothing, if another `watch` has one of the names, or if the
    settings are already loaded and contradict one of the types.
    """
    global _watched
    added = {event_type.name.casefold(): event_type for event_type in event_types}
    with _lock:
        if taken := [added[key].name for key in added if key in _watched]:
            raise ConfigurationError(
                f"Another watch already publishes {taken[0]!r}. Give each watch its own name, or "
                "call disconnect() on the first."
            )
        if _contradiction(added):
            gc.collect()  # The settings of a discarded Celery app, as in a test, do not count.
            if message := _contradiction(added):
                raise ConfigurationError(message)
        _watched = {**_watched, **added}

    def unregister() -> None:
        global _watched
        with _lock:
            _watched = {key: entry for key, entry in _watched.items() if key not in added}
            added.clear()  # A second call must not remove a later watch with the same name.

    return unregister


def _contradiction(watched: Catalogue) -> str:
    """Return an error message if the latest settings conflict with these watched types, or ""."""
    try:
        if settings := _latest_settings():
            _merge(settings.event_types or {}, watched)
    except ConfigurationError as error:
        return str(error)
    return ""


def check(settings: _Settings) -> None:
    """Raise `ConfigurationError` if newly loaded settings contradict a watched type.

    The settings are also remembered, so that `register` can check each later `watch` against them.
    """
    global _latest_settings
    with _lock:
        merged_with(settings.event_types)
        _latest_settings = weakref.ref(settings)


def merged_with(listed: Catalogue | None) -> Catalogue:
    """Return the types that the setting `event_types` lists, together with the watched types."""
    global _latest_merge
    if not (watched := _watched):
        return listed or watched
    latest_listed, latest_watched, merged = _latest_merge
    if latest_listed is not listed or latest_watched is not watched:
        merged = _merge(listed or {}, watched)
        _latest_merge = (listed, watched, merged)
    return merged


def _merge(listed: Catalogue, watched: Catalogue) -> Catalogue:
    merged = dict(listed)
    for key, watched_type in watched.items():
        try:
            merged[key] = _refined(watched_type, listed[key]) if key in listed else watched_type
        except ValueError as error:
            raise ConfigurationError(
                f"webhook_batch_event_types has a bad entry for {listed[key].name!r}, which watch "
                f"publishes: {error}."
            ) from None
    return merged


def _refined(watched: EventType, entry: EventType) -> EventType:
    """Return a watched type merged with its entry in the setting `event_types`.

    Raise `ValueError` if the entry conflicts with what `watch` publishes.
    """
    if entry.keep_latest and watched.changed_fields:
        raise ValueError(
            '"keep_latest" would drop updates, and each update names only the fields that it '
            "changed, so a receiver would never learn of the dropped changes"
        )
    if entry.schema is not None:
        _check_own_schema(watched, entry)
    # The example of `watch` need not fit the entry's own schema.
    described = watched if entry.schema is None else entry
    return entry._replace(
        description=entry.description or watched.description,
        example=described.example if entry.example is None else entry.example,
        schema=described.schema,
        changed_fields=watched.changed_fields,
    )


def _check_own_schema(watched: EventType, entry: EventType) -> None:
    """Raise `ValueError` if a watched type's entry in the setting has an unsuitable schema.

    `entry` comes from the setting `event_types`. It may give a schema or a class only if `watch`
    was called with a `data` function. Without that function, the watched fields define the schema.

    The entry's schema must describe the event's whole data: the key `object`, and for an `updated`
    event also `changed`. It may require no other key.
    """
    key = "model" if entry.model else "schema"
    if _properties(_properties(watched.schema).get("object")):
        raise ValueError(
            f'"{key}" is allowed only if watch has data=, since the watched fields define the '
            "schema otherwise"
        )
    expected = ["object", "changed"] if watched.changed_fields else ["object"]
    if missing := [name for name in expected if name not in _properties(entry.schema)]:
        raise ValueError(f'"{key}" must describe the whole data, and lacks "{missing[0]}"')
    required = entry.schema.get("required")
    for name in required if isinstance(required, list) else ():
        if name not in expected:
            raise ValueError(f'"{key}" requires "{name}", which watch does not send')


def _properties(schema: Any) -> dict[str, Any]:
    """Return the schemas of an object's properties by name, if the schema lists any."""
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties if isinstance(properties, dict) else {}
