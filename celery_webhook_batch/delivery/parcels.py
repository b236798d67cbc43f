"""Divides a batch into the messages that a destination gets, one for each event."""

import json
from collections.abc import Iterator
from itertools import chain, repeat

from ..base import entries
from ..base.encoding import SEPARATOR
from ..buffer import Batch
from ..destinations.calls import Message, Parcel

_DECODER = json.JSONDecoder(parse_int=str)


def parcel_of(batch: Batch) -> Parcel:
    """Split a batch into the messages for a destination such as a queue, one for each event.

    If the batch's format has to render the events, that must have been done already.
    """
    stored = batch.joined.split(SEPARATOR)
    originals = list(map(entries.without_headings, stored))
    bodies = originals if batch.rendered is None else _elements(batch.rendered.decode())
    # A body that an operator resends by hand can have more events than the batch has entries.
    sources = chain(zip(stored, originals, strict=True), repeat((b"", b"")))
    messages = [
        Message(body, original, *_group_and_id(batch, index, entry))
        for index, (body, (entry, original)) in enumerate(zip(bodies, sources, strict=False))
    ]
    return Parcel(batch.webhook_id, batch.time_ms, messages)


def _group_and_id(batch: Batch, index: int, entry: bytes) -> tuple[str, str]:
    # A delivery from the event log keeps its id even if Redis is lost and the batch is built anew.
    delivery = entries.delivery_of(entry) or f"{batch.webhook_id}.{index}.{batch.queued_again_ms}"
    return entries.key_digest_of(entry) or batch.app_id, f"{batch.app_id}.{delivery}"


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
