"""Lays out an endpoint's activity as bars, for the portal and the console."""

from collections.abc import Sequence
from typing import NamedTuple

from ..base.language import tr_count
from ..hub.history.activity import Activity

_HEIGHT, _BAR_SPACING = 64, 26


class Bar(NamedTuple):
    """A chart's bar, in SVG coordinates: an upper part stacked on a lower part."""

    x: int
    lower_y: int
    lower_height: int
    upper_y: int
    upper_height: int
    title: str


def bars(values: Sequence[tuple[float, float]], titles: Sequence[str]) -> list[Bar]:
    """Return a bar for each (lower, upper) pair of values, scaled so that the tallest bar fits."""
    scale = _HEIGHT / (max(lower + upper for lower, upper in values) or 1)
    laid_out = []
    for index, (pair, title) in enumerate(zip(values, titles, strict=True)):
        # A part that is not zero is at least 2 high, so that one failure among thousands shows.
        lower, upper = (max(round(value * scale), 2) if value else 0 for value in pair)
        base = _HEIGHT + 4 - lower
        laid_out.append(Bar(index * _BAR_SPACING, base, lower, base - upper, upper, title))
    return laid_out


def heading(activity: Activity) -> str:
    """Return the chart's heading, such as "Attempts in the last 24 hours"."""
    hours, minutes = activity.seconds // 3600, activity.seconds // 60
    if hours:
        return tr_count("Attempts in the last hour", "Attempts in the last {count} hours", hours)
    if minutes:
        return tr_count(
            "Attempts in the last minute", "Attempts in the last {count} minutes", minutes
        )
    return tr_count(
        "Attempts in the last second", "Attempts in the last {count} seconds", activity.seconds
    )
