"""The chart of recent attempts."""

from typing import Any

from django.utils import timezone

from ....hub.core import current_hub
from ....hub.history import activity
from ....web import chart


def recent_attempts(app_id: str | None = None) -> dict[str, Any]:
    recent = activity.recent(current_hub(), app_id)
    clock = "%H:%M" if recent.seconds >= 60 * activity.PERIODS else "%H:%M:%S"
    starts = (one.start for one in recent.periods)
    labels = [(timezone.localtime(one) if one.tzinfo else one).strftime(clock) for one in starts]
    counts = [(one.delivered, one.failed) for one in recent.periods]
    titles = [
        f"{label}: {delivered} delivered, {failed} failed"
        for label, (delivered, failed) in zip(labels, counts, strict=True)
    ]
    bars = chart.bars(counts, titles)
    return {
        "heading": chart.heading(recent),
        "bars": bars,
        "labels": list(zip(bars, labels, strict=True))[::4],
        "delivered": sum(one.delivered for one in recent.periods),
        "failed": sum(one.failed for one in recent.periods),
    }
