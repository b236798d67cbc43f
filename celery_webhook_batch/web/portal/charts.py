"""The charts of an endpoint's recent attempts and response times."""

from statistics import median
from typing import Any

from babel.dates import format_time

from ...base.language import current_language, number, tr
from ...base.text import milliseconds
from ...hub.history import activity
from ...hub.tenants.languages import locale_of
from .. import chart
from .visit import Visit


def of(visit: Visit, app_id: str) -> dict[str, Any]:
    """For `_charts.html`."""
    recent, locale = activity.recent(visit.hub, app_id), locale_of(current_language().tag)
    periods, style = (
        recent.periods,
        "short" if recent.seconds >= 60 * activity.PERIODS else "medium",
    )
    starts = [format_time(visit.local(one.start).time(), style, locale=locale) for one in periods]
    counts = [(one.delivered, one.failed) for one in periods]
    delivered, failed = map(sum, zip(*counts, strict=True))
    charts = []
    if delivered or failed:
        titles = [f"{at}: {_outcomes(*its)}" for at, its in zip(starts, counts, strict=True)]
        charts.append(_chart("attempts", _outcomes(delivered, failed), counts, titles))
    if times := [seconds for one in periods for seconds in one.response_times]:
        medians = [median(one.response_times or [0]) for one in periods]
        titles = [
            f"{at}: {_times(one.response_times)}" if one.response_times else at
            for at, one in zip(starts, periods, strict=True)
        ]
        charts.append(_chart("times", _times(times), [(one, 0) for one in medians], titles))
    marks = [starts[0], starts[len(starts) // 2], tr("now")]
    return {"heading": chart.heading(recent), "charts": charts, "marks": marks}


def _chart(kind: str, caption: str, values: Any, titles: list[str]) -> dict[str, Any]:
    bars = [
        {name: str(value) for name, value in one._asdict().items()}
        for one in chart.bars(values, titles)
    ]
    return {"kind": kind, "caption": caption, "bars": bars}


def _outcomes(delivered: int, failed: int) -> str:
    return tr(
        "Accepted: {delivered}. Failed: {failed}.",
        delivered=number(delivered),
        failed=number(failed),
    )


def _times(seconds: list[float]) -> str:
    return tr(
        "Response time: {median} in the median, {longest} at most.",
        median=milliseconds(median(seconds)),
        longest=milliseconds(max(seconds)),
    )
