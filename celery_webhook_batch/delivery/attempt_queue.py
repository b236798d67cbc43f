"""Keeps attempts until the hub's history has them, and writes many at once.

While the database works, an app that outruns it waits, and no attempt is lost. While it fails,
delivery goes on, and attempts are kept as long as they fit.
"""

import logging
import time
from collections import deque

from ..base.cooldown import Cooldown
from ..errors import DatabaseUnavailable
from .hub_protocol import LONGEST_LAG, AttemptReport, Hub
from .memory_budget import MemoryBudget

logger = logging.getLogger(__name__)

_MOST_BYTES = 64 * 2**20
_PAGE_ATTEMPTS, _PAGE_BYTES = 500, 2 * 2**20
#: A write that takes longer than this counts as failing.
_PATIENCE = 5
_SECONDS_BETWEEN_RETRIES = 0.5


class AttemptQueue:
    """Any thread may call it."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._allowance, self._cooldown = MemoryBudget(_MOST_BYTES), Cooldown()
        self._new = deque[AttemptReport]()
        #: Pages that the database did not take. They are tried again in rotation.
        self._left = deque[list[AttemptReport]]()
        self._has_failed, self._retry_at = False, 0.0
        self._writing_since: float | None = None
        self._dropped = 0

    @property
    def is_unfinished(self) -> bool:
        return bool(self._new or self._left)

    def holds_back(self, app_id: str) -> bool:
        is_behind = self._allowance.is_full or self._allowance.is_spent(app_id)
        return is_behind and not self._is_failing()

    def add(self, attempt: AttemptReport) -> None:
        if self._allowance.is_full and self._is_failing():
            if not self._dropped:
                logger.error("The history misses attempts from now on, until the database works.")
            self._dropped += 1
            return
        self._allowance.take(attempt.batch.app_id, len(attempt.batch.joined))
        self._new.append(attempt)

    def write(self, *, is_last: bool = False) -> None:
        """What has come by now; and, unless it has just been tried, what was left earlier."""
        if self._cooldown.is_active and not is_last:
            return
        for page in self._take_new():
            if self._cooldown.is_active:
                self._left.append(page)
            else:
                self._write(page)
        if is_last or time.monotonic() >= self._retry_at:
            self._write_what_was_left()
        missing = self._dropped + (sum(map(len, self._left)) if is_last else 0)
        if missing and (is_last or not self._has_failed):
            logger.error("%d attempts are missing from the history.", missing)
            self._dropped = 0

    def _is_failing(self) -> bool:
        since = self._writing_since
        return self._has_failed or (since is not None and time.monotonic() > since + _PATIENCE)

    def _take_new(self) -> list[list[AttemptReport]]:
        pages: list[list[AttemptReport]] = []
        size = _PAGE_BYTES
        for _ in range(len(self._new)):
            try:
                attempt = self._new.popleft()
            except IndexError:  # Another thread has taken it.
                break
            if size >= _PAGE_BYTES or len(pages[-1]) == _PAGE_ATTEMPTS:
                pages.append([])
                size = 0
            pages[-1].append(attempt)
            size += len(attempt.batch.joined)
        return pages

    def _write_what_was_left(self) -> None:
        for _ in range(len(self._left)):
            try:
                page = self._left.popleft()
            except IndexError:
                break
            if not self._write(page):
                break

    def _write(self, page: list[AttemptReport]) -> bool:
        oldest = time.time() - LONGEST_LAG.total_seconds()
        wanted = [one for one in page if one.time > oldest]
        self._dropped += len(page) - len(wanted)
        self._writing_since = started = time.monotonic()
        try:
            left, self._has_failed = list(self._hub.record(wanted)), False
        except Exception as error:
            if not self._has_failed:
                known = isinstance(error, DatabaseUnavailable)
                reason = str(error) if known else f"It raised {type(error).__name__}."
                logger.warning("Attempts wait to be added to the history. %s", reason)
            left, self._has_failed = wanted, True
            self._cooldown.note_failure(started)
        self._writing_since = None
        if left:
            # In halves, so that one attempt which the database never takes ends up alone.
            self._left.extend(filter(None, (left[: len(left) // 2], left[len(left) // 2 :])))
            self._retry_at = time.monotonic() + _SECONDS_BETWEEN_RETRIES
        kept = set(map(id, left))
        for one in page:
            if id(one) not in kept:
                self._allowance.give_back(one.batch.app_id, len(one.batch.joined))
        return not self._has_failed
