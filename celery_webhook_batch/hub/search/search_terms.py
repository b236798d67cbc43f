"""What is stored of an event so that it can be found, and what a search looks for there.

All the rules are here. A database only tests whether one text is inside another, which each does
in the same way. A search text is the words of the event, each between spaces, with a barrier
between two values; then, for a published event, a short digest of each value in its data together
with its path. The texts that 0.3.0 stored have no barriers between values.
"""

import binascii
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from ...base import published
from ...base.language import number, tr
from ...errors import InvalidEvent
from ..endpoints import filters
from .words import BETWEEN_QUOTED, is_json, readable, unspelled, values_of, words_of

#: SQLite takes only so many conditions.
LONGEST_QUERY, _MOST_WORDS = 1000, 50
#: Between an event's type and its data, two values, and two events. No phrase crosses it.
_BARRIER = " | "
_ID = re.compile(r"(evt|msg)_[0-9a-f]{32}")
_QUOTE = '["\u201c\u201d\u201e]'
#: Text in quotes; with its value, if it is a key as in `"user": 42`.
_QUOTED = re.compile(rf"{_QUOTE}.*?{_QUOTE}(?:\s*:\s*(?:{_QUOTE}.*?{_QUOTE}|[^\s,]+))?", re.DOTALL)


class Query(NamedTuple):
    """One that is empty matches nothing. Otherwise all of it must hold."""

    event_id: str = ""
    webhook_id: str = ""
    #: Each is inside the search text.
    phrases: Sequence[str] = ()
    #: Each is inside the search text once its underscores are spaces.
    parts: Sequence[str] = ()
    #: Of each, at least one is inside the search text.
    choices: Sequence[Sequence[str]] = ()


class EventSearch(NamedTuple):
    """For published events. All that is given must hold."""

    queries: Sequence[Query] = ()
    tenant: str | None = None
    #: In any case.
    event_type: str | None = None
    #: Of one and the same delivery.
    app_id: str | None = None
    state: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    #: The id of an event. Only earlier ones are found.
    before: str | None = None
    #: False for a customer: deliveries to endpoints for all tenants then do not exist.
    sees_all: bool = True


def text_query(text: object) -> Query:
    """Return the query for these whole words in a row."""
    forms = forms_of(text)
    return _id_query(_typed(text)) or Query(choices=[forms] if forms else ())


def words_query(text: object) -> Query:
    """Each of these whole words, anywhere. Text in quotes is a phrase."""
    typed = _typed(text)
    words = (word.replace("_", " ").strip() for word in words_of(_QUOTED.sub(" ", typed)))
    parts = [f" {word} " for word in dict.fromkeys(words) if word]
    phrases = _phrases(_QUOTED.findall(typed))
    if len(parts) + len(phrases) > _MOST_WORDS:
        raise InvalidEvent(tr("A search takes at most {most} words or phrases.", most=_MOST_WORDS))
    return _id_query(typed) or Query(phrases=phrases, parts=parts)


def data_query(wanted: object) -> Query:
    """Each dotted path has that value, or one of those."""
    try:
        paths = filters.clean(filters.with_numbers(wanted))
    except ValueError as error:
        raise InvalidEvent(f"data {error}.") from None
    choices = [list(_digests({path: paths[path]}, filters.spellings_to_search)) for path in paths]
    return Query(choices=choices) if all(choices) else Query()


def id_query(text: object) -> Query:
    """For an event id or a webhook id. With any other text, it matches nothing."""
    return _id_query(str(text).strip()) or Query()


def forms_of(text: object) -> list[str]:
    """Return the ways in which a typed text can stand in a search text; none if it has no word.

    The first has no barrier. A piece of JSON has a second form, with barriers between its values.
    """
    forms, typed = _phrases([_typed(text)]), str(text).strip()
    if forms and ('"' in typed or typed.startswith("[") or BETWEEN_QUOTED.search(typed)):
        forms.append(f" {_divided(typed)} ")
    return list(dict.fromkeys(filter(str.strip, forms)))


def published_id(event: str) -> str | None:
    """The id of an event that has the shape of a published one."""
    return found[1] if (found := published.HEAD.match(event)) else None


def searched_part(event: str) -> str:
    """The JSON of a published event's data, and all of any other."""
    return (
        event[found.end() :].removesuffix("}") if (found := published.HEAD.match(event)) else event
    )


def search_text_of(events: Iterable[str]) -> str:
    """For `text` and `words`. Each event is its JSON."""
    return f" {_BARRIER.join(map(_words, events))} "


def search_text_of_published(event: str) -> str:
    """For `data` too."""
    digests = _digests(json.loads(event)["data"], filters.spellings_to_index)
    return search_text_of([event]) + "".join(dict.fromkeys(digests))


def readings_of(answer: str) -> list[str]:
    """An answer is stored with its control characters spelled out, and need not be JSON."""
    return [answer, unspelled(answer)] if "\\" in answer else [answer]


def _words(event: str) -> str:
    if head := published.HEAD.match(event):
        return " ".join(words_of(head[2])) + _BARRIER + _divided(searched_part(event))
    # An answer can be any text, and a comma in a sentence divides nothing.
    return _divided(event) if is_json(event) else " ".join(words_of(readable(event)))


def _divided(json_text: str) -> str:
    return _BARRIER.join(" ".join(words) for words in map(words_of, values_of(json_text)) if words)


def _typed(text: object) -> str:
    if len(typed := str(text).strip()) > LONGEST_QUERY:
        raise InvalidEvent(
            tr("A search takes at most {most} characters.", most=number(LONGEST_QUERY))
        )
    return readable(json.dumps(typed, ensure_ascii=False))[1:-1]  # As if it were a value.


def _id_query(typed: str) -> Query | None:
    if not (found := _ID.fullmatch(typed.lower())):
        return None
    return Query(event_id=found[0]) if found[1] == "evt" else Query(webhook_id=found[0])


def _phrases(texts: Iterable[str]) -> list[str]:
    return [f" {' '.join(words)} " for words in map(words_of, texts) if words]


def _digests(data: Any, spellings: Callable[[object], list[str]]) -> Iterator[str]:
    """Yield a digest of each path with its value. The items of a list have the list's path.

    A digest has about 52 bits: a search of ten million events takes a wrong one once in millions.
    """
    waiting = [(hashlib.blake2b(digest_size=8), data)]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, dict):
            for key, item in value.items():
                (longer := path.copy()).update(f".{key}".encode("utf-8", "surrogatepass"))
                waiting.append((longer, item))
        elif isinstance(value, list):
            waiting += ((path, item) for item in value)
        else:
            for text in spellings(value):
                (leaf := path.copy()).update(b"\xff" + text.encode("utf-8", "surrogatepass"))
                # In lower case, since SQLite's LIKE ignores it.
                yield binascii.b2a_base64(leaf.digest())[:10].decode().lower()
