"""An entry is what Redis keeps of an event: its JSON, after a heading if there is more to know.

A heading stands between the bytes 1 and 2, which JSON never holds raw. Its fields are separated by
spaces: `k` and the digest of the ordering key; a `DeliveryRef` of the event log; `p` alone, if
that row was
set aside and is being replayed; then `t` and the ids of the trace and the span that made the event.

Format 2 named a row `r<its number>.<generation>`, and such entries stay as they are.
"""

import hashlib
import re
from typing import NamedTuple

_HEADING = re.compile(rb"\x01[^\x02]*\x02")
_REPLAY = re.compile(rb"\x01[^\x02]*? p[ \x02]")
_SPAN = re.compile(rb"t([0-9a-f]{48})\x02")
# In format 2 the heading had the row's number, and only the event itself has its id.
_EVENT_ID = re.compile(rb'\x01[^\x02]*?(?:(evt_[^ \x02]+)\.\d|r\d[^\x02]*\x02\{"id":"(evt_[^"]+)")')


class DeliveryRef(NamedTuple):
    """Names a delivery among its endpoint's. Its number would be used again after a restore."""

    event_id: str
    #: How often it has been sent again.
    generation: int

    def __str__(self) -> str:
        return f"{self.event_id}.{self.generation}"

    @classmethod
    def parse(cls, name: str) -> "DeliveryRef":
        event_id, _, generation = name.rpartition(".")
        return cls(event_id, int(generation))


def key_digest(ordering_key: str) -> str:
    """Keys with the same digest merely wait for each other."""
    return hashlib.blake2b(ordering_key.encode("utf-8", "surrogatepass"), digest_size=8).hexdigest()


def heading(
    *,
    key_digest: str | None = None,
    row: DeliveryRef | None = None,
    replay: bool = False,
    span: str | None = None,
) -> bytes:
    values = (
        key_digest and f"k{key_digest}",
        row and str(row),
        replay and "p",
        span and f"t{span}",
    )
    fields = [value for value in values if value]
    return f"\x01{' '.join(fields)}\x02".encode() if fields else b""


def spans(joined: bytes) -> list[str]:
    return [one.decode() for one in _SPAN.findall(joined)]


def event_ids(joined: bytes) -> list[str]:
    """Of the entries that came from the event log."""
    return [(new or old).decode() for new, old in _EVENT_ID.findall(joined)]


def count_replays(joined: bytes) -> int:
    return len(_REPLAY.findall(joined))


def without_headings(joined: bytes) -> bytes:
    return _HEADING.sub(b"", joined) if b"\x01" in joined else joined
