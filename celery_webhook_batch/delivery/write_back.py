"""Tells the hub what became of its rows, and how their apps stand, for many flushes at once.

Redis keeps a fate until the database has it, so whatever fails here is only left for later.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ..base.text import name_and_line
from ..buffer import Window
from ..errors import WebhookBatchError
from .hub_protocol import EndpointReport, FlushSummary, Hub, StoredEndpoint

logger = logging.getLogger(__name__)


class FinishedFlush(NamedTuple):
    """What a flush leaves to be told."""

    #: The endpoint as the flush found it.
    seen: StoredEndpoint | None = None
    news: FlushSummary = FlushSummary()

    def then(self, later: "FinishedFlush") -> "FinishedFlush":
        news = replace(
            later.news,
            has_delivered=self.news.has_delivered or later.news.has_delivered,
            has_recovered=self.news.has_recovered or later.news.has_recovered,
            set_aside_for=later.news.set_aside_for or self.news.set_aside_for,
        )
        return FinishedFlush(later.seen, news)


class WriteBackResult(NamedTuple):
    #: How many fates the database has taken.
    results: int
    #: The apps that have a fate whose row another transaction has locked.
    unfinished: set[str]


def write_back_results(
    hub: Hub, window: Window, endings: Mapping[str, FinishedFlush]
) -> WriteBackResult:
    """`endings` is by app id. Raises `DatabaseUnavailable` or `BufferUnavailable`."""
    conditions = window.conditions(list(endings))
    reports = [EndpointReport(one, *endings[one.app_id]) for one in conditions]
    results = [fate for one in conditions for fate in one.results]
    # These come first, or recovery could take the empty queue for a skip.
    hub.review([one for one in reports if one.news.has_delivered])
    locked = set(hub.save_results(results))
    window.forget([fate for fate in results if fate not in locked])
    # For these, whether rows still wait depends on their fates.
    hub.review([one for one in reports if not one.news.has_delivered])
    return WriteBackResult(len(results) - len(locked), {fate.app_id for fate in locked})


def warn(error: Exception) -> None:
    reason = error if isinstance(error, WebhookBatchError) else f"It raised {name_and_line(error)}."
    logger.warning("Deliveries will be marked in the database later. %s", reason)
