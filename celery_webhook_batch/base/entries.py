"""Builds and reads entries. An entry is an event as Redis stores it.

An entry is the event's JSON, preceded by a heading if the event has metadata. The heading starts
with the byte 1 and ends with the byte 2, which JSON never holds raw. Its fields are all optional,
are separated by spaces, and come in this order:

- `k` followed by the digest of the ordering key
- `<event id>.<generation>`, a `DeliveryRef`, if the event came from the event log
- `p` alone, if that delivery was set aside and is being replayed
- `t` followed by the ids of the trace and the span in which the event was made

When a past request is sent again, its events have no `DeliveryRef`. If such an event's type has
`expires_after`, the event gets the fixed heading `CAN_EXPIRE`, so that its expiry is still checked.

In version 2 of the stored format, a delivery was written `r<row number>.<generation>`. Such entries
are still read, and are never rewritten.
"""

import hashlib
import re
from typing import NamedTuple

CAN_EXPIRE = b"\x01x\x02"
_HEADING = re.compile(rb"\x01[^\x02]*\x02")
_REPLAY = re.compile(rb"\x01[^\x02]*? p[ \x02]")
_KEY_DIGEST = re.compile(rb"\x01k([0-9a-f]+)")
_DELIVERY = re.compile(rb"\x01[^\x02]*?(evt_[^ \x02]+)")
_SPAN = re.compile(rb"t([0-9a-f]{48})\x02")
# In stored format 2 the heading had the row's number, so the id is read from the event's JSON.
_EVENT_ID = re.compile(rb'\x01[^\x02]*?(?:(evt_[^ \x02]+)\.\d|r\d[^\x02]*\x02\{"id":"(evt_[^"]+)")')


class DeliveryRef(NamedTuple):
    """Identifies one of an endpoint's deliveries, in Redis and in the database.

    It uses the event's id and not the row's primary key, because a database that is restored from a
    backup gives the same primary keys out again.
    """

    event_id: str
    #: How many times the delivery has been queued to be sent again.
    generation: int

    def __str__(self) -> str:
        return f"{self.event_id}.{self.generation}"

    @classmethod
    def parse(cls, name: str) -> "DeliveryRef":
        """Parse the text `<event id>.<generation>`, which is the `str()` of a `DeliveryRef`.

        The generation counts how many times the delivery has been queued to be sent again.
        """
        event_id, _, generation = name.rpartition(".")
        return cls(event_id, int(generation))


def key_digest(key: str) -> str:
    """Return the short digest that Redis stores in place of an ordering key or a host's name.

    A collision is harmless: the events of two such keys are merely sent in order with each other.
    """
    return hashlib.blake2b(key.encode("utf-8", "surrogatepass"), digest_size=8).hexdigest()


def heading(
    *,
    key_digest: str | None = None,
    row: DeliveryRef | None = None,
    replay: bool = False,
    span: str | None = None,
) -> bytes:
    """Return the metadata to put before an event's JSON in Redis, or `b""` if there is none."""
    values = (
        key_digest and f"k{key_digest}",
        row and str(row),
        replay and "p",
        span and f"t{span}",
    )
    fields = [value for value in values if value]
    return f"\x01{' '.join(fields)}\x02".encode() if fields else b""


def key_digest_of(entry: bytes) -> str | None:
    """Return the digest of an entry's ordering key, if it has one."""
    match = _KEY_DIGEST.match(entry)
    return match[1].decode() if match else None


def delivery_of(entry: bytes) -> str | None:
    """Return the `<event id>.<generation>` in the metadata before an entry's JSON, if any."""
    match = _DELIVERY.match(entry)
    return match[1].decode() if match else None


def spans(joined: bytes) -> list[str]:
    """Return the tracing id (trace id plus span id) of each event in `joined` that has one.

    `joined` holds events as Redis stores them, one per line. Each event's JSON may have a prefix of
    metadata, which holds the tracing id.
    """
    return [span.decode() for span in _SPAN.findall(joined)]


def event_ids(joined: bytes) -> list[str]:
    """Return the ids of the events in `joined` that came from `publish`.

    `joined` holds events as Redis stores them, one per line.
    """
    return [
        (event_id or format_2_id).decode() for event_id, format_2_id in _EVENT_ID.findall(joined)
    ]


def has_published_event(joined: bytes) -> bool:
    """Return whether `event_ids` would find any event in `joined`."""
    return bool(_EVENT_ID.search(joined))


def count_replays(joined: bytes) -> int:
    """Count the events in `joined` that are dead letters being sent again.

    `joined` holds events as Redis stores them, one per line. Each event's JSON may have a prefix of
    metadata, which marks such an event.
    """
    return len(_REPLAY.findall(joined))


def without_headings(joined: bytes) -> bytes:
    """Strip the metadata headings from newline-joined entries, leaving only the events' JSON."""
    return _HEADING.sub(b"", joined) if b"\x01" in joined else joined
