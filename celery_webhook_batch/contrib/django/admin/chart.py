"""The attempts of the last day, or of a shorter time if there are very many."""

from collections import Counter
from datetime import timedelta
from typing import Any

from django.utils import timezone

from ..models import BatchAttempt, SentBatch

BARS, HEIGHT, STEP = 24, 64, 26
_MOST_BATCHES = 5000
#: The time that a bar can stand for, with the time of all the bars in words.
_SCALES = {
    timedelta(hours=1): "24 hours",
    timedelta(minutes=15): "6 hours",
    timedelta(minutes=5): "2 hours",
    timedelta(minutes=1): "24 minutes",
    timedelta(seconds=10): "4 minutes",
    timedelta(seconds=1): "24 seconds",
}


def recent_attempts(app_id: str | None = None) -> dict[str, Any]:
    now = timezone.now()
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    starts = {width: now - (now - midnight) % width - (BARS - 1) * width for width in _SCALES}
    batches = SentBatch.objects.filter(**{"app_id": app_id} if app_id else {})
    times = batches.filter(last_attempt_at__gte=min(starts.values())).order_by("-last_attempt_at")
    too_early = times.values_list("last_attempt_at", flat=True)[_MOST_BATCHES:].first()
    fitting = [width for width, start in starts.items() if not too_early or start > too_early]
    width = max(fitting, default=min(_SCALES))
    start = starts[width]
    attempts = BatchAttempt.objects.filter(
        batch__in=batches.filter(last_attempt_at__gte=start), at__gte=start
    )
    found = Counter(
        ((at - start) // width, delivered)
        for at, delivered in attempts.order_by().values_list("at", "delivered")
    )
    counts = {n: (found[n, True], found[n, False]) for n in range(BARS)}
    clock = "%H:%M" if width >= timedelta(minutes=1) else "%H:%M:%S"
    scale = HEIGHT / max([1, *map(sum, counts.values())])
    bars = []
    for n, (delivered, failed) in counts.items():
        moment = start + n * width
        # At least a sliver, so that one failure among thousands shows.
        lower, upper = (
            max(round(count * scale), 2) if count else 0 for count in (delivered, failed)
        )
        bars.append(
            {
                "x": n * STEP,
                "label": (timezone.localtime(moment) if moment.tzinfo else moment).strftime(clock),
                "labelled": n % 4 == 0,
                "delivered": {"count": delivered, "y": HEIGHT + 4 - lower, "height": lower},
                "failed": {"count": failed, "y": HEIGHT + 4 - lower - upper, "height": upper},
            }
        )
    delivered, failed = (sum(pair[side] for pair in counts.values()) for side in (0, 1))
    return {"bars": bars, "span": _SCALES[width], "delivered": delivered, "failed": failed}
