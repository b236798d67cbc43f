"""Decides whether a published event has expired, by its type's `expires_after`.

The time counts from the `timestamp` in the event's JSON, which is the same in the database and in
Redis, and does not depend on how a framework stores times.
"""

import time
from datetime import datetime

from ..base import entries
from ..base.encoding import SEPARATOR
from ..base.published import HEAD, LONGEST_HEAD, timestamp_of
from ..buffer import Batch
from ..config.settings import Settings

#: The most bytes before an entry's data: its heading, its head, and a tenant in escaped form.
_LONGEST_START = 200 + 4 * LONGEST_HEAD + 6 * 255


def can_expire(settings: Settings, event: str) -> bool:
    """Return whether the event's type has `expires_after`. `event` is the start of its JSON."""
    head = HEAD.match(event)
    return bool(head and head[2].casefold() in settings.lifetimes)


def has_expired(settings: Settings, event: str, margin: float = 0) -> bool:
    """Return whether the event may no longer be sent. `event` is its JSON, or the start of that.

    With `margin`, the event expires that many seconds early. The margin never takes away more than
    half of the lifetime that `expires_after` gives the event.
    """
    head = HEAD.match(event)
    if not head or (seconds := settings.lifetimes.get(head[2].casefold())) is None:
        return False
    published = datetime.fromisoformat(str(timestamp_of(event))).timestamp()
    return published + max(seconds - margin, seconds / 2) <= time.time()


def expired_event_ids(settings: Settings, batch: Batch) -> list[str]:
    """Return the ids of the batch's expired events. An event from `buffer_event` never expires."""
    if not settings.lifetimes:
        return []
    starts = (entry[:_LONGEST_START] for entry in batch.joined.split(SEPARATOR))
    events = (
        entries.without_headings(start).decode(errors="ignore")
        for start in starts
        if start.startswith(entries.CAN_EXPIRE) or entries.event_ids(start)
    )
    return [
        head[1] for event in events if (head := HEAD.match(event)) and has_expired(settings, event)
    ]
