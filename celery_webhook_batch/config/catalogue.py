"""Parses the setting `event_types`, the catalogue of event types that the application publishes.

This module also matches event types against subscription patterns such as "order.*".
"""

import difflib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ..base.encoding import encode_event
from ..base.language import tr
from ..errors import InvalidEvent
from . import parsing

if TYPE_CHECKING:
    from .event_classes import EventClass

T = TypeVar("T")

#: The type of a test event, unless the caller asks for another type.
PING = "webhook.ping"
NAME = r"[\w:/-]+(\.[\w:/-]+)*"
_MAX_STARS = 5
#: The keys that an entry of the setting can have.
_ENTRY_KEYS = (
    "description",
    "example",
    "schema",
    "deprecated",
    "model",
    "keep_latest",
    "expires_after",
)


class EventType(NamedTuple):
    """A type of event that the application publishes, with its documentation."""

    name: str
    description: str = ""
    #: An example of the event's `data`, and its JSON schema. Events are checked against the
    #: schema only if it comes from `model`.
    example: Any = None
    schema: Any = None
    #: If the type is deprecated, a sentence that tells customers what to use in its place.
    deprecated: str = ""
    #: The class that defines the data of a typed event.
    model: "EventClass | None" = None
    #: Whether a later event with the same tenant and ordering key replaces one that still waits.
    keep_latest: bool = False
    #: The seconds after its publication at which an event is no longer sent, or `None` for never.
    expires_after: float | None = None
    #: For the `updated` type of a `watch`, the names that the event's `changed` can hold.
    changed_fields: tuple[str, ...] = ()

    @property
    def lacks_example(self) -> bool:
        """Whether the type is defined by a class but has no example.

        No test event of such a type can be sent, because it would not match the type's schema.
        """
        return self.model is not None and self.example is None


#: The event types, keyed by their casefolded names.
Catalogue = Mapping[str, EventType]


def clean_name(value: object) -> str:
    """Return a valid event type name, such as "order.paid", or raise `ValueError`."""
    if not re.fullmatch(NAME, name := parsing.text(value)) or len(name) > 255:
        raise ValueError(
            tr('must be a name such as "order.paid", not {value}', value=repr(name[:255]))
        )
    return name


def parse(value: object) -> Catalogue:
    """Parse the setting `event_types`: a list of names, or a mapping from name to details."""
    if isinstance(value, list | tuple):
        value = dict.fromkeys(value, "")
    if not isinstance(value, Mapping):
        raise ValueError("must map each type to its class, its description or a dict of details")
    types = (_parse_event_type(clean_name(name), details or {}) for name, details in value.items())
    return {event_type.name.casefold(): event_type for event_type in types}


def _parse_event_type(name: str, entry: object) -> EventType:
    """Build an `EventType` from its entry in the setting: a description, a class or a mapping."""
    details = entry
    if isinstance(entry, str | type):
        details = {"description" if isinstance(entry, str) else "model": entry}
    if not isinstance(details, Mapping):
        raise ValueError(f"takes a class, a description, or a dict for {name!r}")
    for key in details:
        if key not in _ENTRY_KEYS:
            keys = ", ".join(map(repr, _ENTRY_KEYS))
            raise ValueError(f"has the unknown key {key!r} for {name!r}. The keys are {keys}")
    try:
        if (deprecated := details.get("deprecated") or "") is True:
            raise ValueError('"deprecated" must be a sentence that tells customers what to do')
        event_type = EventType(
            name,
            str(details.get("description", "")),
            deprecated=str(deprecated),
            keep_latest=_option(details, "keep_latest", parsing.boolean) or False,
            expires_after=_option(details, "expires_after", parsing.seconds),
        )
        if details.get("model") is not None:
            return _with_class(event_type, details)
        example, schema = (
            json.loads(encode_event(details.get(key), 2**20, key)) for key in ("example", "schema")
        )
        return event_type._replace(example=example, schema=schema)
    except (InvalidEvent, ValueError) as error:
        raise ValueError(f"has a bad entry for {name!r}: {str(error).rstrip('.')}") from None


def _option(details: Mapping[str, Any], key: str, parse: Callable[[Any], T]) -> T | None:
    """Return `parse(details[key])`, or `None` if that key is missing or its value is `None`.

    `details` is one event type's entry in the setting `event_types`.
    """
    try:
        return None if details.get(key) is None else parse(details[key])
    except ValueError as error:
        raise ValueError(f'"{key}" {error}') from None


def _with_class(event_type: EventType, details: Mapping[str, Any]) -> EventType:
    """Return the event type with the schema, description and example of its `model` class.

    `details` is the type's entry in the setting. A description or an example that is given there
    takes precedence over the class's.
    """
    if details.get("schema") is not None:
        raise ValueError('give either "model" or "schema", since the class defines the schema')
    try:
        from .event_classes import EventClass
        from .mismatches import Mismatch
    except ImportError:
        raise ValueError(
            "a class needs an extra: pip install 'celery-webhook-batch[pydantic]'"
        ) from None
    try:
        cls = parsing.imported(details["model"])
    except ValueError as error:
        raise ValueError(f"its model {error}") from None
    model = EventClass(cls)
    try:
        example = model.own_example()
        if details.get("example") is not None:
            example = model.convert(details["example"])[1]
    except Mismatch as error:
        raise ValueError(f"an example does not fit {model.cls.__name__}: {error}") from None
    return event_type._replace(
        description=event_type.description or model.description,
        example=example,
        schema=model.schema,
        model=model,
    )


def clean_pattern(value: object) -> str:
    """Return a valid subscription pattern, such as "order.*", or raise `ValueError`."""
    pattern = re.sub(r"\*+", "*", parsing.text(value))
    if len(pattern) > 255 or not re.fullmatch(NAME, pattern.replace("*", "x")):
        raise ValueError(
            tr('must be like "order.paid" or "order.*", not {value}', value=repr(pattern[:255]))
        )
    if pattern.count("*") > _MAX_STARS:
        raise ValueError(tr("can have at most {most} stars in a pattern", most=_MAX_STARS))
    return pattern


def matches(patterns: list[str], event_type: str) -> bool:
    """Return whether any of the patterns, such as "order.*", covers the event type.

    Case is ignored. An empty list of patterns covers every type.
    """
    name = event_type.casefold()
    return not patterns or any(
        _matches_wildcard(name, pattern) if "*" in pattern else name == pattern
        for pattern in map(str.casefold, patterns)
    )


def allows(patterns: Sequence[str] | None, event_type: str) -> bool:
    """Return whether an event type matches the `event_types` of a plan or of an `Access`.

    If `patterns` is `None`, every type is allowed. If it is empty, no type is allowed. That differs
    from an endpoint's list of types, where an empty list means all types.
    """
    return patterns is None or (bool(patterns) and matches(list(patterns), event_type))


def overlap(first: str, second: str) -> bool:
    """Return whether some event type could match both patterns."""
    if "*" not in first or "*" not in second:
        return matches([first], second) or matches([second], first)
    starts, ends = (
        sorted((pattern.casefold().split("*")[index] for pattern in (first, second)), key=len)
        for index in (0, -1)
    )
    return starts[1].startswith(starts[0]) and ends[1].endswith(ends[0])


def _matches_wildcard(name: str, pattern: str) -> bool:
    """Return whether a name matches a pattern in which a star stands for any text.

    Each piece between stars is matched at its first occurrence, so there is no backtracking.
    """
    first, *middle, last = pattern.split("*")
    if not name.startswith(first):
        return False
    position = len(first)
    for piece in middle:
        if (position := name.find(piece, position)) < 0:
            return False
        position += len(piece)
    return name.endswith(last, position)


def refuse_unknown(pattern: str, catalogue: Catalogue | None) -> None:
    """Raise `ValueError` if there is a catalogue and the pattern covers no event type in it."""
    if not catalogue or pattern.casefold() in catalogue:
        return
    # Only names with the pattern's first and last piece can match, which is quick to check.
    pieces = pattern.casefold().split("*")
    start, end = pieces[0], pieces[-1]
    candidates = (name for name in catalogue if name.startswith(start) and name.endswith(end))
    if not any(matches([pattern], name) for name in candidates):
        [nearest] = difflib.get_close_matches(pattern.casefold(), catalogue, n=1, cutoff=0)
        raise ValueError(
            tr(
                "must be in the catalogue, and {value} is not; the nearest is {nearest}",
                value=repr(pattern),
                nearest=repr(catalogue[nearest].name),
            )
        )
