"""Lays out an endpoint's activity as bars, for the portal and the admin."""

from collections.abc import Sequence
from typing import NamedTuple

from ..base.language import tr_count
from ..hub.history.activity import Activity

_HEIGHT, _STEP = 64, 26


class Bar(NamedTuple):
    """Its two parts are stacked, and stand on a line at the chart's height."""

    x: int
    lower_y: int
    lower_height: int
    upper_y: int
    upper_height: int
    title: str


def bars(values: Sequence[tuple[float, float]], titles: Sequence[str]) -> list[Bar]:
    scale = _HEIGHT / (max(lower + upper for lower, upper in values) or 1)
    found = []
    for n, (pair, title) in enumerate(zip(values, titles, strict=True)):
        # At least a sliver, so that one failure among thousands shows.
        lower, upper = (max(round(one * scale), 2) if one else 0 for one in pair)
        base = _HEIGHT + 4 - lower
        found.append(Bar(n * _STEP, base, lower, base - upper, upper, title))
    return found


def heading(activity: Activity) -> str:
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
