"""Builds the search text that is stored with each event, and the queries that are run on it.

The rules of searching are here and in `camel_case.py`. The database only tests whether one text
contains another, or matches a plain regular expression, which every database does in the same way.

A *search text* lists the event's words, with a space on both sides of each. A barrier (`|`)
separates the words of one JSON value from those of the next. For a published event, the words are
followed by one short hash for each value in the event's data. Each hash is computed from the value
and its path. The search texts that version 0.3.0 stored have no barriers.
"""

import binascii
import hashlib
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from ...base import published
from ...base.language import number, tr
from ...errors import InvalidEvent
from ..endpoints import filters
from .words import BETWEEN_QUOTED, decode_escapes, is_json, readable, values_of, words_of

#: The most characters and words in a query. SQLite accepts only so many conditions.
LONGEST_QUERY, _MOST_WORDS = 1000, 50
#: Separates an event's type from its data, two values, or two events. No phrase matches across it.
_BARRIER = " | "
_ID = re.compile(r"(evt|msg)_[0-9a-f]{32}")
#: The start of an event id, perhaps followed by a sign that the rest was left out.
_START_OF_ID = re.compile(r"(evt_([0-9a-f]{6,31}))(?:\u2026|\.{3}|\*)?")
#: No event was published before 2020. This is a Unix time in milliseconds.
_EARLIEST_ID_TIME = 1_577_836_800_000
_QUOTE = '["\u201c\u201d\u201e]'
#: Matches text in quotes. If that text is a key, as in `"user": 42`, its value is included.
_QUOTED = re.compile(rf"{_QUOTE}.*?{_QUOTE}(?:\s*:\s*(?:{_QUOTE}.*?{_QUOTE}|[^\s,]+))?", re.DOTALL)


class Query(NamedTuple):
    """What one search term looks for: an id, or substrings of an event's stored search text.

    Every field that is set must match. An empty query matches nothing.
    """

    event_id: str = ""
    webhook_id: str = ""
    #: The search text must contain each of these.
    phrases: Sequence[str] = ()
    #: The search text must contain each of these, once its underscores are replaced by spaces.
    #: A part also matches inside a camelCase key or event type.
    parts: Sequence[str] = ()
    #: The search text must contain at least one text from each of these groups.
    choices: Sequence[Sequence[str]] = ()
    #: The event's id must start with this.
    event_id_prefix: str = ""


class EventSearch(NamedTuple):
    """The filters of a search for published events. Every filter that is set must match."""

    queries: Sequence[Query] = ()
    tenant: str | None = None
    #: Compared without regard to case.
    event_type: str | None = None
    #: If both are set, a single delivery must have this endpoint and this state.
    app_id: str | None = None
    state: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    #: An event id. Only events that were published before that event are found.
    before: str | None = None
    #: False for a customer, from whom deliveries to endpoints for all tenants are hidden.
    sees_all: bool = True
    #: Unless this is `None`, only events whose type matches one of these patterns are found.
    visible_types: Sequence[str] | None = None
    #: Likewise, but an event that was meant for one of the tenant's endpoints is found in any case.
    plan_types: Sequence[str] | None = None


def text_query(text: object) -> Query:
    """Return a query for the text as a phrase of whole words, or for the id if it is one."""
    forms = forms_of(text)
    return _id_query(_typed(text)) or Query(choices=[forms] if forms else ())


def words_query(text: object) -> Query:
    """Return a query for events that contain all of the text's words, in any order.

    Only whole words match, and text in quotes must match as a phrase. If the text is an event id,
    the start of one, or a webhook id, the query is for that id.
    """
    typed = _typed(text)
    words = (word.replace("_", " ").strip() for word in words_of(_QUOTED.sub(" ", typed)))
    parts = [f" {word} " for word in dict.fromkeys(words) if word]
    phrases = _phrases(_QUOTED.findall(typed))
    if len(parts) + len(phrases) > _MOST_WORDS:
        raise InvalidEvent(tr("A search takes at most {most} words or phrases.", most=_MOST_WORDS))
    return _id_query(typed) or _id_prefix_query(typed) or Query(phrases=phrases, parts=parts)


def data_query(wanted: object) -> Query:
    """Return a query for published events whose data has the given values.

    `wanted` maps each dotted path to a value, or to a list of values of which one must match.
    """
    try:
        paths = filters.clean(filters.with_numbers(wanted))
    except ValueError as error:
        raise InvalidEvent(f"data {error}.") from None
    choices = [list(_digests({path: paths[path]}, filters.spellings_to_search)) for path in paths]
    return Query(choices=choices) if all(choices) else Query()


def id_query(text: object) -> Query:
    """Return a query for an event id or a webhook id. For any other text, it matches nothing."""
    return _id_query(str(text).strip()) or Query()


def forms_of(text: object) -> list[str]:
    """Return the ways in which a typed phrase can appear in an event's stored search text.

    The first form is the phrase's normalised words. If the phrase looks like a piece of JSON, a
    second form has separators between its values. The list is empty if the text has no words.
    """
    forms, typed = _phrases([_typed(text)]), str(text).strip()
    if forms and ('"' in typed or typed.startswith("[") or BETWEEN_QUOTED.search(typed)):
        forms.append(f" {_words_by_value(typed)} ")
    return list(dict.fromkeys(filter(str.strip, forms)))


def published_id(event: str) -> str | None:
    """Return the id in an event's JSON, or `None` if it is not shaped like a published event."""
    return head[1] if (head := published.HEAD.match(event)) else None


def searched_part(event: str) -> str:
    """Return the JSON of a published event's `data`, or the whole JSON of any other event."""
    return event[head.end() :].removesuffix("}") if (head := published.HEAD.match(event)) else event


def search_text_of(events: Iterable[str]) -> str:
    """Return the normalised words of these events' JSON, for the `text` and `words` filters."""
    return f" {_BARRIER.join(map(_words, events))} "


def search_text_of_published(event: str) -> str:
    """Return the text that is stored with a published event so that searches can find the event.

    The text starts with the event's normalised words. Then comes one hash for each (path, value)
    pair in the event's `data`, for searches by the value of a field.
    """
    digests = _digests(json.loads(event)["data"], filters.spellings_to_index)
    return search_text_of([event]) + "".join(dict.fromkeys(digests))


def readings_of(response: str) -> list[str]:
    """Return the versions of a stored response to search: as stored, and with escapes decoded.

    A response is stored with its control characters as backslash escapes, and need not be JSON.
    With no backslash in it, there is only one version.
    """
    return [response, decode_escapes(response)] if "\\" in response else [response]


def _words(event: str) -> str:
    """Return the normalised words of an event or a response, with `|` between JSON values.

    The separator keeps a searched phrase from matching across two values.
    """
    if head := published.HEAD.match(event):
        return " ".join(words_of(head[2])) + _BARRIER + _words_by_value(searched_part(event))
    # A response can be any text, and a comma in a sentence does not separate values.
    return _words_by_value(event) if is_json(event) else " ".join(words_of(readable(event)))


def _words_by_value(json_text: str) -> str:
    """Return the normalised words of JSON text, with a barrier (`|`) between its values."""
    return _BARRIER.join(" ".join(words) for words in map(words_of, values_of(json_text)) if words)


def _typed(text: object) -> str:
    """Return a user's search input, with any JSON escapes in quoted parts decoded.

    Events are decoded in the same way before they are indexed, so the two can be compared. Raises
    `InvalidEvent` if the input is too long.
    """
    if len(typed := str(text).strip()) > LONGEST_QUERY:
        raise InvalidEvent(
            tr("A search takes at most {most} characters.", most=number(LONGEST_QUERY))
        )
    return readable(json.dumps(typed, ensure_ascii=False))[1:-1]


def _id_query(typed: str) -> Query | None:
    if not (match := _ID.fullmatch(typed.lower())):
        return None
    return Query(event_id=match[0]) if match[1] == "evt" else Query(webhook_id=match[0])


def _id_prefix_query(typed: str) -> Query | None:
    """Return a query for the events whose ids start with `typed`, or `None` if no id can.

    The first 12 hex digits of an event id are the time of publication, in milliseconds. If the
    typed digits cannot be such a time, as in `evt_123456`, the text is taken for another system's
    id. The result is then `None`, and the caller searches for the text in the events' data.
    """
    if not (match := _START_OF_ID.fullmatch(typed.lower())):
        return None
    milliseconds, tomorrow = int(match[2][:12].ljust(12, "0"), 16), time.time() + 86_400
    is_a_time = _EARLIEST_ID_TIME <= milliseconds <= tomorrow * 1000
    return Query(event_id_prefix=match[1]) if is_a_time else None


def _phrases(texts: Iterable[str]) -> list[str]:
    """Return each text's normalised words, with a space at both ends. Skip texts with no words."""
    return [f" {' '.join(words)} " for words in map(words_of, texts) if words]


def _digests(data: Any, spellings: Callable[[object], list[str]]) -> Iterator[str]:
    """Yield a short hash of each value in `data` together with its path.

    The items of a list have the list's path. `spellings` returns the texts to hash for one value. A
    hash has about 52 bits, so among ten million events, one search in millions finds a wrong event.
    """
    stack = [(hashlib.blake2b(digest_size=8), data)]
    while stack:
        path, value = stack.pop()
        if isinstance(value, dict):
            for key, item in value.items():
                (longer := path.copy()).update(f".{key}".encode("utf-8", "surrogatepass"))
                stack.append((longer, item))
        elif isinstance(value, list):
            stack += ((path, item) for item in value)
        else:
            for text in spellings(value):
                (leaf := path.copy()).update(b"\xff" + text.encode("utf-8", "surrogatepass"))
                # In lower case, since SQLite's LIKE ignores case.
                yield binascii.b2a_base64(leaf.digest())[:10].decode().lower()
