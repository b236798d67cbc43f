"""Counts attempts in memory, and adds the counts to the tenants' usage every few seconds.

The counts are independent of the history, which may be turned off. A crash loses the counts that
have not been written yet.
"""

import logging
import threading
import time
from collections import Counter

from ..base import entries
from ..base.encoding import is_endpoint_id
from ..base.published import HEAD, LONGEST_HEAD
from ..base.text import name_and_line
from ..buffer import Batch
from ..errors import WebhookBatchError
from .hub_protocol import AttemptReport, Hub

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_WRITES, _SECONDS_IN_A_DAY = 2, 86_400


class AttemptCounter:
    """Holds the counts of attempts that have yet to be added to usage. Any thread may use it."""

    def __init__(self, hub: Hub) -> None:
        self._hub, self._lock = hub, threading.Lock()
        #: The counts, by app id and by the number of the day in UTC.
        self._counts = Counter[tuple[str, int]]()
        self._write_at, self._has_failed = 0.0, False

    @property
    def is_unfinished(self) -> bool:
        """Whether any counts are still waiting to be written."""
        return bool(self._counts)

    def add(self, attempt: AttemptReport) -> None:
        """Count the attempt, if its request carried any event that came from `publish`."""
        if _has_published_events(attempt.batch):
            with self._lock:
                self._counts[attempt.batch.app_id, int(attempt.time // _SECONDS_IN_A_DAY)] += 1

    def write(self, *, only_if_due: bool = False) -> None:
        """Add the counts to the tenants' usage. If the database fails, keep them for later.

        With `only_if_due`, do nothing if the last write was only a moment ago.
        """
        if only_if_due and time.monotonic() < self._write_at:
            return
        with self._lock:
            counts, self._counts = self._counts, Counter()
        if not counts:
            return
        try:
            self._hub.count_attempts(counts)
            self._has_failed = False
        except Exception as error:
            if not self._has_failed:
                is_ours = isinstance(error, WebhookBatchError)
                reason = error if is_ours else f"It raised {name_and_line(error)}."
                logger.warning("Attempts will be added to the tenants' usage later. %s", reason)
            self._has_failed = True
            with self._lock:
                self._counts.update(counts)
        self._write_at = time.monotonic() + _SECONDS_BETWEEN_WRITES


def _has_published_events(batch: Batch) -> bool:
    if not is_endpoint_id(batch.app_id):
        return False
    if entries.has_published_event(batch.joined):
        return True
    if batch.role != "replay":
        return False
    # A past request that is sent again does not list its deliveries, so only its JSON can tell.
    start = entries.without_headings(batch.joined[: 2 * LONGEST_HEAD])
    return bool(HEAD.match(start.decode(errors="replace")))
