"""Keeps a large event's data out of the stored bodies that formats rendered from that event.

A format often passes an event's data on unchanged, as CloudEvents does. The history already has
that data, in the event log or in the request's own `body`. So the stored copy of the rendered body
has a short *reference* in place of the data, and the exact bytes are restored when they are read.

A reference contains a hash of the request's webhook id. A format never learns that id while it
renders, so no other part of a body can pass for a reference. References keep a JSON body valid, so
that searches and erasures split the rest of the body into the same words as before.

Stored bodies depend on how the references are made, so that must never change.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator

from .published import HEAD

#: Data that is shorter than this many characters stays in the rendered body.
LEAST_DATA = 1024
#: What replaces the contents of an object, a list and a string, by the value's first character.
#: Only the contents are replaced, since a format may merge the data into an object of its own.
_REFERENCES = {"{": '"<<{}>>":""', "[": '"<<{}>>"', '"': "<<{}>>"}
_REFERENCE = re.compile(r"<<[0-9a-f]{32}>>")
#: No reference has more characters than this.
LONGEST_REFERENCE = 41


def with_references(webhook_id: str, rendered: str, events: Iterable[str]) -> str:
    """Return the copy of a request's rendered body that the history stores.

    Each large event's data is replaced by a short placeholder, called a reference, because the
    history already has that data. `events` has the JSON of each of the request's events, in order.
    """
    return _replace_in_order(rendered, _data_and_references(webhook_id, events))


def may_have_references(stored: str) -> bool:
    return _REFERENCE.search(stored) is not None


def restored(webhook_id: str, stored: str, events: Iterable[str]) -> str:
    """Return the rendered body that was sent, from its stored copy and its events' JSON."""
    pairs = _data_and_references(webhook_id, events)
    return _replace_in_order(stored, ((reference, data) for data, reference in pairs))


def _data_and_references(webhook_id: str, events: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield (the data's JSON, the placeholder that replaces it) for each event with large data.

    The JSON is yielded without its outer braces, brackets or quotes.
    """
    for index, event in enumerate(events):
        data = _data_of(event)
        if len(data) >= LEAST_DATA and data[0] in _REFERENCES:
            digest = hashlib.blake2b(f"{webhook_id} {index}".encode(), digest_size=16)
            yield data[1:-1], _REFERENCES[data[0]].format(digest.hexdigest())


def _data_of(event: str) -> str:
    """Return the JSON of a published event's `data`, or the whole JSON of any other event.

    Return "" for a published event whose `data` cannot be located. That event's whole JSON cannot
    be used instead, because it can differ between the request and the event log: `tenant` is added
    to the event when it is sent to an endpoint for all tenants.
    """
    if head := HEAD.match(event):
        return event[head.end() : -1]
    return "" if event.startswith('{"id":"evt_') else event


def _replace_in_order(text: str, replacements: Iterable[tuple[str, str]]) -> str:
    """Return `text` with one occurrence of `old` replaced by `new`, for each `(old, new)` pair.

    The search for each `old` starts where the previous replacement ended. If an `old` is not found,
    the remaining pairs are ignored. That keeps the running time proportional to the text's length.
    """
    parts, position = [], 0
    for old, new in replacements:
        # Searching for the whole of a text of megabytes would be many times slower.
        start = text.find(old[: LEAST_DATA // 2], position)
        if start < 0 or not text.startswith(old, start):
            break
        parts += [text[position:start], new]
        position = start + len(old)
    return "".join([*parts, text[position:]])
