"""Divides a batch into the messages that a destination gets, one for each event."""

import json
from collections.abc import Iterator
from itertools import chain, repeat

from ..base import entries, published
from ..base.encoding import SEPARATOR
from ..buffer import Batch
from ..destinations.calls import Message, Parcel

_DECODER = json.JSONDecoder(parse_int=str)


def parcel_of(batch: Batch) -> Parcel:
    """Return the messages of a batch that needs no further rendering."""
    stored = batch.joined.split(SEPARATOR)
    bodies = (
        map(entries.without_headings, stored)
        if batch.rendered is None
        else _elements(batch.rendered.decode())
    )
    # A body that an operator resends by hand can have more events than the batch has entries.
    pairs = enumerate(zip(bodies, chain(stored, repeat(b"")), strict=False))
    messages = [_message(batch, index, body, entry) for index, (body, entry) in pairs]
    return Parcel(batch.webhook_id, batch.time_ms, messages)


def _message(batch: Batch, index: int, body: bytes, entry: bytes) -> Message:
    # A delivery from the event log keeps its id even if Redis is lost and the batch is built anew.
    delivery = entries.delivery_of(entry) or f"{batch.webhook_id}.{index}.{batch.queued_again_ms}"
    group = entries.key_digest_of(entry) or batch.app_id
    return Message(body, _type_of(entry), group, f"{batch.app_id}.{delivery}")


def _type_of(entry: bytes) -> str:
    """Return the `type` that an event had before any format rendered it, or "" if it has none."""
    event = entries.without_headings(entry)
    if head := published.HEAD.match(event[: 4 * published.LONGEST_HEAD].decode(errors="ignore")):
        return head[2]
    fields = _DECODER.decode(event.decode()) if event.startswith(b"{") else {}
    event_type = fields.get("type")
    return event_type if isinstance(event_type, str) and event_type.isprintable() else ""


def _elements(array: str) -> Iterator[bytes]:
    """Yield the exact text of each element of a JSON array that `join_rendered` has made."""
    if not array.startswith("["):
        yield array.encode()
        return
    start = 1
    while start < len(array) - 1:
        _, end = _DECODER.raw_decode(array, start)
        yield array[start:end].encode()
        start = end + 1
