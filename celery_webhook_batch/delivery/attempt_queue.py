"""Queues attempts in memory, and writes them to the history in the database many at a time.

While the database works, no attempt is lost: an endpoint that makes attempts faster than they can
be written has to wait. While the database fails, delivery goes on, and attempts are kept for as
long as they fit in memory.
"""

import logging
import time
from collections import deque

from ..base import entries, rendered_bodies
from ..base.cooldown import Cooldown
from ..base.encoding import SEPARATOR
from ..buffer import Batch
from ..errors import DatabaseUnavailable
from .hub_protocol import LONGEST_LAG, AttemptReport, Hub
from .memory_budget import MemoryBudget

logger = logging.getLogger(__name__)

_MOST_BYTES = 64 * 2**20
#: Attempts of over `_LARGE_BYTES` share a limit of their own. Otherwise a few of them would fill
#: the queue, which holds back every endpoint.
_LARGE_BYTES, _MOST_BYTES_OF_LARGE = 2**20, 256 * 2**20
#: The limits of a page, which is the attempts that are written to the database together.
_PAGE_ATTEMPTS, _PAGE_BYTES = 500, 2 * 2**20
#: The database counts as failing while a write has taken more than this many seconds.
_SLOW_WRITE_SECONDS = 5
_SECONDS_BETWEEN_RETRIES = 0.5


class AttemptQueue:
    """Holds the attempts that have yet to be written to the history. Any thread may use it."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._budget, self._cooldown = MemoryBudget(_MOST_BYTES), Cooldown()
        self._large_budget = MemoryBudget(_MOST_BYTES_OF_LARGE)
        self._new = deque[AttemptReport]()
        #: Pages of attempts that could not be written. They are tried again in rotation.
        self._pages_to_retry = deque[list[AttemptReport]]()
        self._has_failed, self._retry_at = False, 0.0
        self._writing_since: float | None = None
        self._dropped = 0

    @property
    def is_unfinished(self) -> bool:
        """Whether any attempts are still waiting to be written."""
        return bool(self._new or self._pages_to_retry)

    def holds_back(self, app_id: str) -> bool:
        """Return whether the endpoint must stop sending until more attempts have been written.

        The answer is always False while the database is failing, so that delivery goes on.
        """
        is_behind = any(
            budget.is_full or budget.is_over_share(app_id)
            for budget in (self._budget, self._large_budget)
        )
        return is_behind and not self._is_failing()

    def add(self, attempt: AttemptReport) -> None:
        """Queue an attempt, or drop it if the queue is full and the database is failing."""
        attempt = attempt._replace(batch=_without_copied_data(attempt.batch))
        budget = self._budget_for(attempt)
        if budget.is_full and self._is_failing():
            if not self._dropped:
                logger.error("Attempts are left out of the history until the database works again.")
            self._dropped += 1
            return
        budget.take(attempt.batch.app_id, _size_of(attempt))
        self._new.append(attempt)

    def write(self, *, is_last: bool = False) -> None:
        """Write the new attempts to the history, and retry earlier failed writes if that is due.

        If a write took a long time and then failed, further calls do nothing for a while. `is_last`
        marks the final call before shutdown. That call retries the failed writes at once, and logs
        how many attempts are lost.
        """
        if self._cooldown.is_active and not is_last:
            return
        for page in self._take_new():
            if self._cooldown.is_active:
                self._pages_to_retry.append(page)
            else:
                self._write(page)
        if is_last or time.monotonic() >= self._retry_at:
            self._retry_pages()
        missing = self._dropped + (sum(map(len, self._pages_to_retry)) if is_last else 0)
        if missing and (is_last or not self._has_failed):
            logger.error("%d attempts are missing from the history.", missing)
            self._dropped = 0

    def _budget_for(self, attempt: AttemptReport) -> MemoryBudget:
        return self._large_budget if _size_of(attempt) > _LARGE_BYTES else self._budget

    def _is_failing(self) -> bool:
        since = self._writing_since
        return self._has_failed or (
            since is not None and time.monotonic() > since + _SLOW_WRITE_SECONDS
        )

    def _take_new(self) -> list[list[AttemptReport]]:
        """Dequeue the new attempts, and return them in pages that each fit in one write."""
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
            size += _size_of(attempt)
        return pages

    def _retry_pages(self) -> None:
        for _ in range(len(self._pages_to_retry)):
            try:
                page = self._pages_to_retry.popleft()
            except IndexError:
                break
            if not self._write(page):
                break

    def _write(self, page: list[AttemptReport]) -> bool:
        """Write a page of attempts, and return False if the database failed.

        Attempts that were not written are queued for a retry. Attempts older than `LONGEST_LAG` are
        dropped.
        """
        oldest = time.time() - LONGEST_LAG.total_seconds()
        recent = [attempt for attempt in page if attempt.time > oldest]
        self._dropped += len(page) - len(recent)
        self._writing_since = started = time.monotonic()
        try:
            unwritten, self._has_failed = list(self._hub.record_attempts(recent)), False
        except Exception as error:
            if not self._has_failed:
                is_expected = isinstance(error, DatabaseUnavailable)
                reason = str(error) if is_expected else f"It raised {type(error).__name__}."
                logger.warning("Attempts wait to be added to the history. %s", reason)
            unwritten, self._has_failed = recent, True
            self._cooldown.note_failure(started)
        self._writing_since = None
        if unwritten:
            # Retry in halves, so that an attempt which the database always rejects ends up alone.
            self._pages_to_retry.extend(
                filter(None, (unwritten[: len(unwritten) // 2], unwritten[len(unwritten) // 2 :]))
            )
            self._retry_at = time.monotonic() + _SECONDS_BETWEEN_RETRIES
        unwritten_ids = set(map(id, unwritten))
        for attempt in page:
            if id(attempt) not in unwritten_ids:
                self._budget_for(attempt).give_back(attempt.batch.app_id, _size_of(attempt))
        return not self._has_failed


def _without_copied_data(batch: Batch) -> Batch:
    """Return a smaller copy of the batch, with only what is needed to record it in the history.

    This saves memory while the attempt waits to be written. In the rendered body, each event's data
    is replaced by a reference to the event. If the events are large and are all in the event log,
    each event is also reduced to a metadata heading that holds its id.
    """
    if len(batch.joined) < rendered_bodies.LEAST_DATA:
        return batch
    if batch.rendered:
        events = entries.without_headings(batch.joined).decode().split("\n")
        stored = rendered_bodies.with_references(batch.webhook_id, batch.rendered.decode(), events)
        batch = batch._replace(rendered=stored.encode())
    # Making a heading for each of many small events would take time, and save little memory.
    if len(batch.joined) < batch.size * rendered_bodies.LEAST_DATA:
        return batch
    if len(event_ids := entries.event_ids(batch.joined)) < batch.size:
        return batch
    headings = (entries.heading(row=entries.DeliveryRef(event_id, 0)) for event_id in event_ids)
    return batch._replace(joined=SEPARATOR.join(headings))


def _size_of(attempt: AttemptReport) -> int:
    """Return the bytes of memory that an attempt's events and rendered body take."""
    return len(attempt.batch.joined) + len(attempt.batch.rendered or b"")
