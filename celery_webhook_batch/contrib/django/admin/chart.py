"""The last day's attempts, by the hour."""

from datetime import timedelta
from typing import Any

from django.db.models import Count, Q
from django.db.models.functions import TruncHour
from django.utils import timezone

from ..models import BatchAttempt

HOURS, HEIGHT, STEP = 24, 64, 26


def last_day(app_id: str | None = None) -> dict[str, Any]:
    now = timezone.now()
    start = now.replace(minute=0, second=0, microsecond=0) - timedelta(hours=HOURS - 1)
    attempts = BatchAttempt.objects.filter(at__gte=start)
    if app_id:
        attempts = attempts.filter(batch__app_id=app_id)
    # In UTC, as `now` is, since MySQL may lack the tables for any other zone.
    hours = attempts.annotate(hour=TruncHour("at", tzinfo=now.tzinfo)).order_by().values("hour")
    counted = hours.annotate(total=Count("pk"), good=Count("pk", filter=Q(delivered=True)))
    counts = {row["hour"]: (row["good"], row["total"] - row["good"]) for row in counted}
    scale = HEIGHT / max([1, *map(sum, counts.values())])
    bars = []
    for n in range(HOURS):
        hour = start + timedelta(hours=n)
        delivered, failed = counts.get(hour, (0, 0))
        # At least a sliver, so that one failure among thousands shows.
        lower, upper = (
            max(round(count * scale), 2) if count else 0 for count in (delivered, failed)
        )
        bars.append(
            {
                "x": n * STEP,
                "label": f"{timezone.localtime(hour) if hour.tzinfo else hour:%H:%M}",
                "labelled": n % 4 == 0,
                "delivered": {"count": delivered, "y": HEIGHT + 4 - lower, "height": lower},
                "failed": {"count": failed, "y": HEIGHT + 4 - lower - upper, "height": upper},
            }
        )
    delivered, failed = (sum(pair[side] for pair in counts.values()) for side in (0, 1))
    return {"bars": bars, "delivered": delivered, "failed": failed}
