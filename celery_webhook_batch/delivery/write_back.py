"""Writes delivery results and endpoints' health from Redis to the database, for many flushes.

Redis keeps a delivery result ("delivered" or "set aside") until the database has it. So a failure
here loses nothing, and only delays the write.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..base.text import name_and_line
from ..buffer import Window
from ..buffer.window import DeliveryResult
from ..errors import WebhookBatchError
from .hub_protocol import EndpointReport, FlushSummary, Hub, StoredEndpoint

logger = logging.getLogger(__name__)


class FinishedFlush(NamedTuple):
    """What a finished flush of a stored endpoint has yet to report to the database."""

    #: The stored endpoint as the flush read it.
    endpoint: StoredEndpoint | None = None
    summary: FlushSummary = FlushSummary()

    def merged_with(self, later: "FinishedFlush") -> "FinishedFlush":
        """Return one report that combines this flush with a later flush of the same endpoint."""
        summary = replace(
            later.summary,
            has_delivered=self.summary.has_delivered or later.summary.has_delivered,
            has_recovered=self.summary.has_recovered or later.summary.has_recovered,
            set_aside_for=later.summary.set_aside_for or self.summary.set_aside_for,
            events_set_aside=self.summary.events_set_aside + later.summary.events_set_aside,
        )
        return FinishedFlush(later.endpoint, summary)


class WriteBackResult(NamedTuple):
    #: How many delivery results were saved in the database.
    results: int
    #: What is left to write, by app id, because another transaction has locked the row of a
    #: delivery or of an endpoint.
    unfinished: dict[str, FinishedFlush]


def write_back_results(
    hub: Hub, window: Window, flushes: Mapping[str, FinishedFlush]
) -> WriteBackResult:
    """Save the endpoints' delivery results in the database, and update the endpoints' health.

    `flushes` is keyed by app id. Redis forgets each result once it is saved. Raises
    `DatabaseUnavailable` or `BufferUnavailable`.
    """
    conditions = window.conditions(list(flushes))
    reports = [EndpointReport(condition, *flushes[condition.app_id]) for condition in conditions]
    results = [result for condition in conditions for result in condition.results]
    # Record successes before the results. Otherwise maintenance could find a failing endpoint with
    # no waiting events, and conclude that they had been skipped.
    skipped = hub.update_health([report for report in reports if report.summary.has_delivered])
    locked = move_results(hub.save_results, window, results)
    # The other endpoints' health depends on whether deliveries still wait, which the database knows
    # only now that the results are saved.
    skipped |= hub.update_health([report for report in reports if not report.summary.has_delivered])
    unfinished = {result.app_id: FinishedFlush() for result in locked}
    unfinished |= {app_id: flushes[app_id] for app_id in skipped}
    return WriteBackResult(len(results) - len(locked), unfinished)


def move_results(
    save: Callable[[Sequence[DeliveryResult]], Sequence[DeliveryResult]],
    window: Window,
    results: Sequence[DeliveryResult],
) -> set[DeliveryResult]:
    """Save results in the database, and only then delete them from Redis.

    Return the results that stay in Redis, because `save` found their rows locked.
    """
    locked = set(save(results))
    window.forget([result for result in results if result not in locked])
    return locked


def warn(error: Exception) -> None:
    """Log that writing delivery results to the database failed, and will be tried again."""
    reason = error if isinstance(error, WebhookBatchError) else f"It raised {name_and_line(error)}."
    logger.warning("Deliveries will be marked in the database later. %s", reason)
