"""The cursors with which a polling customer acknowledges the events of an earlier poll.

A cursor lists exactly the deliveries that came with it. It cannot be a position in the event log:
row ids are not in commit order, so a position would skip an event whose transaction commits late.
"""

import base64
import struct
from collections.abc import Sequence

from ...base.entries import DeliveryRef
from ..records import digest

#: One delivery in a cursor: the event's id, and how often the delivery has been queued again.
_DELIVERY = struct.Struct("!16sI")


def encode(app_id: str, deliveries: Sequence[DeliveryRef]) -> str:
    """Return a cursor that lists these deliveries, with a checksum that ties it to the endpoint."""
    packed = (
        _DELIVERY.pack(bytes.fromhex(delivery.event_id[4:]), delivery.generation)
        for delivery in deliveries
    )
    text = base64.urlsafe_b64encode(b"".join(packed)).decode()
    return f"{text}.{digest(app_id, text)}"


def decode(app_id: str, cursor: str) -> list[DeliveryRef]:
    """Return the deliveries listed in a cursor that a polling endpoint sent back to us.

    Raise `ValueError` if the cursor is malformed, or was issued to another endpoint. Two endpoints
    can get the same events, so accepting the other's cursor could acknowledge events that this
    endpoint has never read.
    """
    text, _, checksum = cursor.strip().rpartition(".")
    try:
        if checksum != digest(app_id, text):
            raise ValueError
        unpacked = _DELIVERY.iter_unpack(base64.urlsafe_b64decode(text))
        return [DeliveryRef(f"evt_{raw.hex()}", generation) for raw, generation in unpacked]
    except (ValueError, struct.error):
        raise ValueError("is not a cursor that this endpoint was given") from None
