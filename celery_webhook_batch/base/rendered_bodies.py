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
    """Return a request's rendered body with references in place of its events' large data.

    `events` has the JSON of each of the request's events, in order.
    """
    return _replace_in_order(rendered, _data_and_references(webhook_id, events))


def may_have_references(stored: str) -> bool:
    return _REFERENCE.search(stored) is not None


def restored(webhook_id: str, stored: str, events: Iterable[str]) -> str:
    """Return the rendered body that was sent, from its stored copy and its events' JSON."""
    pairs = _data_and_references(webhook_id, events)
    return _replace_in_order(stored, ((reference, data) for data, reference in pairs))


def _data_and_references(webhook_id: str, events: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield the contents of each large event's data, with the reference that stands for them."""
    for index, event in enumerate(events):
        data = _data_of(event)
        if len(data) >= LEAST_DATA and data[0] in _REFERENCES:
            digest = hashlib.blake2b(f"{webhook_id} {index}".encode(), digest_size=16)
            yield data[1:-1], _REFERENCES[data[0]].format(digest.hexdigest())


def _data_of(event: str) -> str:
    """Return the JSON of a published event's `data`, or the whole JSON of any other event.

    Return nothing for a published event of an unusual shape. Its whole JSON will not do, because an
    endpoint for all tenants gets it with a key that the event log's copy lacks.
    """
    if head := HEAD.match(event):
        return event[head.end() : -1]
    return "" if event.startswith('{"id":"evt_') else event


def _replace_in_order(text: str, replacements: Iterable[tuple[str, str]]) -> str:
    """Replace each `(old, new)` once, after the previous one, and stop at the first that is absent.

    Stopping there keeps the time in proportion to the length of the text.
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
