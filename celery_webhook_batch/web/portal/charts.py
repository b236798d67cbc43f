"""The charts of an endpoint's recent attempts and response times."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from babel.dates import format_time

from ...base.language import current_language, number, tr, tr_count
from ...base.text import milliseconds
from ...hub.history import activity
from ...hub.tenants.languages import locale_of
from .visit import Visit

_HEIGHT, _BAR_SPACING = 64, 26


def activity_charts(visit: Visit, app_id: str) -> dict[str, Any]:
    """Return the context for `_charts.html`: the endpoint's recent attempts and response times."""
    recent, locale = activity.recent(visit.hub, app_id), locale_of(current_language().tag)
    periods = recent.periods
    style = "short" if recent.seconds >= 60 * activity.PERIODS else "medium"
    starts = [
        format_time(visit.local_time(period.start).time(), style, locale=locale)
        for period in periods
    ]
    counts = [(period.delivered, period.failed) for period in periods]
    delivered, failed = map(sum, zip(*counts, strict=True))
    charts = []
    if delivered or failed:
        titles = [
            f"{start}: {_outcomes_caption(*pair)}"
            for start, pair in zip(starts, counts, strict=True)
        ]
        charts.append(
            chart_context("attempts", _outcomes_caption(delivered, failed), counts, titles)
        )
    if times := [seconds for period in periods for seconds in period.response_times]:
        medians = [median(period.response_times or [0]) for period in periods]
        titles = [
            f"{start}: {_times_caption(period.response_times)}" if period.response_times else start
            for start, period in zip(starts, periods, strict=True)
        ]
        charts.append(
            chart_context("times", _times_caption(times), [(value, 0) for value in medians], titles)
        )
    marks = [starts[0], starts[len(starts) // 2], tr("now")]
    return {"heading": _heading(recent), "charts": charts, "marks": marks}


def chart_context(
    kind: str, caption: str, values: Sequence[tuple[float, float]], titles: Sequence[str]
) -> dict[str, Any]:
    """Return one of the charts for `_charts.html`, scaled so that its tallest bar fits.

    `values` has a (lower, upper) pair for each bar, whose upper part is stacked on its lower part.
    """
    scale = _HEIGHT / (max(lower + upper for lower, upper in values) or 1)
    bars = []
    for index, (pair, title) in enumerate(zip(values, titles, strict=True)):
        # A part that is not zero is at least 2 high, so that one failure among thousands shows.
        lower, upper = (max(round(value * scale), 2) if value else 0 for value in pair)
        base = _HEIGHT + 4 - lower
        bar = {"x": index * _BAR_SPACING, "title": title}
        bar |= {"lower_y": base, "lower_height": lower}
        bar |= {"upper_y": base - upper, "upper_height": upper}
        bars.append({name: str(value) for name, value in bar.items()})
    return {"kind": kind, "caption": caption, "bars": bars}


def _heading(recent: activity.Activity) -> str:
    """Return the chart's heading, such as "Attempts in the last 24 hours"."""
    hours, minutes = recent.seconds // 3600, recent.seconds // 60
    if hours:
        return tr_count("Attempts in the last hour", "Attempts in the last {count} hours", hours)
    if minutes:
        return tr_count(
            "Attempts in the last minute", "Attempts in the last {count} minutes", minutes
        )
    return tr_count(
        "Attempts in the last second", "Attempts in the last {count} seconds", recent.seconds
    )


def _outcomes_caption(delivered: int, failed: int) -> str:
    """Return the caption that says how many attempts were accepted and how many failed."""
    return tr(
        "Accepted: {delivered}. Failed: {failed}.",
        delivered=number(delivered),
        failed=number(failed),
    )


def _times_caption(seconds: list[float]) -> str:
    """Return the caption with the median and the longest of these response times."""
    return tr(
        "Response time: {median} in the median, {longest} at most.",
        median=milliseconds(median(seconds)),
        longest=milliseconds(max(seconds)),
    )
