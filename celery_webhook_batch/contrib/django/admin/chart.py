"""The admin's bar chart of recent delivery attempts."""

from typing import Any

from django.utils import timezone

from ....hub.core import current_hub
from ....hub.history import activity
from ....web import chart


def recent_attempts(app_id: str | None = None) -> dict[str, Any]:
    """Return the template context for the chart of recent attempts, at one endpoint or at all."""
    recent = activity.recent(current_hub(), app_id)
    time_format = "%H:%M" if recent.seconds >= 60 * activity.PERIODS else "%H:%M:%S"
    starts = (period.start for period in recent.periods)
    labels = [
        (timezone.localtime(start) if start.tzinfo else start).strftime(time_format)
        for start in starts
    ]
    counts = [(period.delivered, period.failed) for period in recent.periods]
    titles = [
        f"{label}: {delivered} delivered, {failed} failed"
        for label, (delivered, failed) in zip(labels, counts, strict=True)
    ]
    bars = chart.bars(counts, titles)
    return {
        "heading": chart.heading(recent),
        "bars": bars,
        "labels": list(zip(bars, labels, strict=True))[::4],
        "delivered": sum(period.delivered for period in recent.periods),
        "failed": sum(period.failed for period in recent.periods),
    }
