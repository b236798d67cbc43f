"""Supports event types whose data is described by a class, such as a Pydantic model.

The functions find the event type for an instance of such a class, and validate an event's data
against the class. This module does not import Pydantic. Only the catalogue entries that have a
class do that.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

from ...base.plain_json import is_model
from ...config.settings import Settings
from ...errors import InvalidEvent


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


class _PydanticModel(Protocol):
    @property
    def model_fields_set(self) -> set[str]: ...


#: An instance of a class in the catalogue, which can be published without naming its type.
TypedEvent = _Dataclass | _PydanticModel
#: One item for `publish_many`: an `(event_type, data)` pair, or an instance.
PairOrInstance = tuple[str, object] | TypedEvent
#: The default of `publish`'s argument `data`. `None` is a value that can be sent.
NO_DATA: Any = object()


def is_instance(value: object) -> bool:
    """Return whether the value is an instance of a Pydantic model or of a dataclass."""
    return is_model(value) or dataclasses.is_dataclass(type(value))


def as_item(event_type: object, data: object) -> object:
    """Convert the first two arguments of `publish` to one item for the list of `publish_many`.

    The item is an `(event_type, data)` pair. If `publish` was given only an instance of an event
    type's class, the item is that instance.
    """
    if data is not NO_DATA:
        return event_type, data
    if is_instance(event_type):
        return event_type
    advice = 'as in publish("order.paid", data, …)'
    if isinstance(event_type, Mapping):
        advice += ". A TypedDict is a plain dict at run time, so its type must be named too"
    raise InvalidEvent(
        "publish takes an instance of a class in webhook_batch_event_types, or an event type and "
        f"its data, {advice}."
    )


def type_of(settings: Settings, cls: type) -> str:
    """Return the name of the one event type whose class is exactly `cls`, or raise `InvalidEvent`.

    A subclass of an event type's class is refused too, because it is probably meant as a new event
    type that somebody forgot to add to the catalogue.
    """
    event_types = settings.catalogue.values()
    names = [entry.name for entry in event_types if entry.model and entry.model.cls is cls]
    if not names:
        raise InvalidEvent(
            f"{cls.__module__}.{cls.__qualname__} is not the class of any type in "
            "webhook_batch_event_types. Add it there, or name the event's type."
        )
    if len(names) > 1:
        raise InvalidEvent(
            f"{cls.__qualname__} is the class of several event types ({', '.join(names)}). "
            f'Name the type, as in publish("{names[0]}", event, …).'
        )
    return names[0]


def validated(
    settings: Settings, event_type: str, data: object, name: str
) -> tuple[object, object]:
    """Validate an event's data against its type's class, and return (instance, data to send).

    For a type with no class, return `None` and the unchanged data. Raise `InvalidEvent` if the data
    does not fit the class. The error's message refers to the event as `name`, and quotes none of
    the data's values.
    """
    entry = settings.catalogue.get(event_type.casefold())
    if not (entry and entry.model):
        return None, data
    try:
        return entry.model.convert(data, most_items=settings.max_event_bytes // 2)
    except ValueError as error:
        problem = f"{name} does not fit {entry.model.cls.__name__}, the class of {event_type!r}"
        raise InvalidEvent(f"{problem}. {error}.") from None
