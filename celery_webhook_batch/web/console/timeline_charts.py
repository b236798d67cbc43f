"""The overview's three charts: the backlog, the delivery rate, and the wait until delivery.

Each chart covers all endpoints together.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timezone
from typing import Any

from ...base.text import format_duration, milliseconds, plural
from ...buffer.claims import DELIVERY_TIME_BOUNDS_MS
from ...hub.status import timeline
from ...hub.status.timeline import Period
from ...operations import AppStatus
from ..portal.charts import chart_context
from .visit import StaffVisitor

_HOURS = ("2", "24")
_BARS = 24
_LONGEST_KNOWN_WAIT = DELIVERY_TIME_BOUNDS_MS[-1] / 1000


def context(visitor: StaffVisitor, statuses: Iterable[AppStatus]) -> dict[str, Any]:
    """Return the context for `_timeline.html`, which draws the charts.

    The query parameter `hours` chooses how far back the charts go.
    """
    hub, asked_for = visitor.hub, visitor.page_request.query.last("hours")
    hours, other_hours = _HOURS[::-1] if asked_for == _HOURS[1] else _HOURS
    now, seconds = timeline.take_sample(hub, statuses), 3600 * int(hours)
    samples = [*hub.runtime.timeline.samples(), now]
    periods, [whole] = (
        timeline.summarise(hub, samples, now.time - seconds, seconds, count) for count in (_BARS, 1)
    )
    starts = [
        f"{visitor.local_time(datetime.fromtimestamp(period.start, timezone.utc)):%H:%M}"
        for period in periods
    ]

    def chart(
        title: str, height: Callable[[Period], float | None], describe: Callable[[Period], str]
    ) -> dict[str, Any]:
        titles = [f"{at}: {describe(period)}" for at, period in zip(starts, periods, strict=True)]
        bars = _with_gaps(list(map(height, periods)))
        return chart_context("timeline", describe(whole), bars, titles) | {"title": title}

    return {
        "heading": f"The last {hours} hours",
        "other": {
            "label": f"See {other_hours} hours",
            "url": visitor.url("overview", hours=other_hours),
        },
        "marks": [starts[0], starts[_BARS // 2], "now"],
        "charts": [
            chart("Backlog", lambda period: period.backlog, _describe_backlog),
            chart("Rate", lambda period: period.per_minute, _describe_rate),
            chart("Wait from publishing to delivery", _median_wait, _describe_wait),
        ],
    }


def _with_gaps(heights: Sequence[float | None]) -> list[tuple[float, float]]:
    """Return a (lower, upper) pair of heights for each bar of a stacked chart.

    A known height becomes `(height, 0)`. An unknown height (`None`) becomes `(0, tallest)`, so that
    a gap in the data is drawn as a full-height bar in the style of the upper part.
    """
    tallest = max(filter(None, heights), default=1)
    return [(0, tallest) if height is None else (height, 0) for height in heights]


def _median_wait(period: Period) -> float | None:
    if not period.seconds_known:
        return None
    return min(period.wait_within(0.5) or 0, _LONGEST_KNOWN_WAIT)


def _describe_backlog(period: Period) -> str:
    if period.backlog is None:
        return "Unknown."
    return f"The highest sample is {plural(period.backlog, 'event')}."


def _describe_rate(period: Period) -> str:
    if (rate := period.per_minute) is None:
        return "Unknown."
    per_minute = f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
    count, known = plural(period.delivered, "event"), format_duration(period.seconds_known)
    return f"{count} delivered in {known}, or {per_minute} a minute."


def _describe_wait(period: Period) -> str:
    half, most = period.wait_within(0.5), period.wait_within(0.95)
    if half is None or most is None:
        return "No new event was delivered." if period.seconds_known else "Unknown."
    return f"Half arrived within {_wait_text(half)}, and 95% within {_wait_text(most)}."


def _wait_text(seconds: float) -> str:
    if seconds == math.inf:
        return "more than a day"
    text = milliseconds(seconds) if seconds < 5 else format_duration(seconds)
    return text.replace(" ", "\N{NO-BREAK SPACE}")
