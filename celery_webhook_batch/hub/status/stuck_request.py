"""Reads from Redis the request that a failing endpoint is stuck on, and its last attempts.

Redis is used instead of the history because Redis has this data immediately after an attempt, and
has it even if the history is turned off.
"""

from itertools import takewhile

from ...buffer.inspection import Attempt
from ...errors import BufferUnavailable
from ..context import HubContext


def events_of(hub: HubContext, app_id: str, webhook_id: str | None) -> list[str]:
    """Return the JSON of each event in the endpoint's stuck request, which has this webhook id.

    Return `[]` if that request is no longer the first in the backlog, or if Redis is unavailable.
    """
    if webhook_id is None:
        return []
    undelivered = hub.runtime.inspection.undelivered(app_id)
    try:
        in_request = takewhile(lambda event: event.webhook_id == webhook_id, undelivered)
        return [event.json for event in in_request]
    except BufferUnavailable:
        return []


def last_attempts(hub: HubContext, app_id: str) -> list[Attempt] | None:
    """Return the endpoint's last attempts, newest first, or `None` if Redis is unavailable."""
    try:
        return hub.runtime.inspection.attempts(app_id)
    except BufferUnavailable:
        return None
