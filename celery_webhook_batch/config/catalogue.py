"""The setting `event_types`: the types that a project publishes, and what each looks like."""

import difflib
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..base.encoding import encode_event
from ..base.language import tr
from ..errors import InvalidEvent
from . import parsing

#: The type of a test event, unless another is asked for.
PING = "webhook.ping"
NAME = r"[\w:/-]+(\.[\w:/-]+)*"
_MOST_STARS = 5


class EventType(NamedTuple):
    name: str
    description: str = ""
    #: What `data` looks like, and its JSON schema. Both are for people: neither is enforced.
    example: Any = None
    schema: Any = None


#: By the casefolded name.
Catalogue = Mapping[str, EventType]


def clean_name(value: object) -> str:
    if not re.fullmatch(NAME, name := parsing.text(value)) or len(name) > 255:
        raise ValueError(
            tr('must be a name such as "order.paid", not {value}', value=repr(name[:255]))
        )
    return name


def parse(value: object) -> Catalogue:
    if isinstance(value, list | tuple):
        value = dict.fromkeys(value, "")
    if not isinstance(value, Mapping):
        raise ValueError('must map each type to a dict with "description" and "example"')
    types = (_event_type(clean_name(name), details or {}) for name, details in value.items())
    return {one.name.casefold(): one for one in types}


def _event_type(name: str, details: object) -> EventType:
    details = {"description": details} if isinstance(details, str) else details
    if not isinstance(details, Mapping) or details.keys() - EventType._fields[1:]:
        raise ValueError(f'takes only "description", "example" and "schema" for {name!r}')
    try:
        plain = [
            json.loads(encode_event(details.get(key), 2**20, key)) for key in ("example", "schema")
        ]
    except InvalidEvent as error:
        raise ValueError(f"has a bad entry for {name!r}: {str(error).rstrip('.')}") from None
    return EventType(name, str(details.get("description", "")), *plain)


def clean_pattern(value: object) -> str:
    pattern = re.sub(r"\*+", "*", parsing.text(value))
    if len(pattern) > 255 or not re.fullmatch(NAME, pattern.replace("*", "x")):
        raise ValueError(
            tr('must be like "order.paid" or "order.*", not {value}', value=repr(pattern[:255]))
        )
    if pattern.count("*") > _MOST_STARS:
        raise ValueError(tr("can have at most {most} stars in a pattern", most=_MOST_STARS))
    return pattern


def matches(patterns: list[str], event_type: str) -> bool:
    """Whether a subscription, such as `["order.*"]`, covers a type. An empty one covers all."""
    name = event_type.casefold()
    return not patterns or any(
        _fits(name, pattern) if "*" in pattern else name == pattern
        for pattern in map(str.casefold, patterns)
    )


def _fits(name: str, pattern: str) -> bool:
    """A star stands for any text. Each piece takes its first place, so nothing is tried twice."""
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
    """Raise if there is a catalogue, and a type or a pattern covers nothing in it."""
    if catalogue and not any(matches([pattern], name) for name in catalogue):
        [nearest] = difflib.get_close_matches(pattern.casefold(), catalogue, n=1, cutoff=0)
        raise ValueError(
            tr(
                "must be in the catalogue, and {value} is not; the nearest is {nearest}",
                value=repr(pattern),
                nearest=repr(catalogue[nearest].name),
            )
        )
