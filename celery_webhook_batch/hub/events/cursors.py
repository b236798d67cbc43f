"""A poller's cursor names exactly the deliveries that it was given with.

A position would skip an event whose transaction commits late: ids are not in commit order.
"""

import base64
import struct
from collections.abc import Sequence

from ...base.entries import DeliveryRef
from ..records import digest

#: An event's id, and its delivery's generation.
_ROW = struct.Struct("!16sI")


def of(app_id: str, rows: Sequence[DeliveryRef]) -> str:
    packed = (_ROW.pack(bytes.fromhex(one.event_id[4:]), one.generation) for one in rows)
    text = base64.urlsafe_b64encode(b"".join(packed)).decode()
    return f"{text}.{digest(app_id, text)}"


def rows_in(app_id: str, cursor: str) -> list[DeliveryRef]:
    """Raises `ValueError`, also for another endpoint's: its events may be ours too, and unread."""
    text, _, checksum = cursor.strip().rpartition(".")
    try:
        if checksum != digest(app_id, text):
            raise ValueError
        found = _ROW.iter_unpack(base64.urlsafe_b64decode(text))
        return [DeliveryRef(f"evt_{raw.hex()}", generation) for raw, generation in found]
    except (ValueError, struct.error):
        raise ValueError("is not a cursor that this endpoint was given") from None
