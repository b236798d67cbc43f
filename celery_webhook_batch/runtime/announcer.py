"""Turns announced flushes into as few Celery messages as their number calls for."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..buffer import Groups, Schedule, Wakeup
from ..errors import WebhookBatchError
from .publisher import Publisher

#: Small enough that a large burst is spread over the workers.
_MOST_IN_A_GROUP = 100
#: A call that would need more makes larger groups, since other apps' messages wait behind these.
_MOST_MESSAGES, _LARGEST_GROUP = 16, 2000
#: This many announcements in this time are a burst, whose later apps join one message.
_BURST_COUNT, _BURST_SECONDS = 20, 0.1


class Announcer:
    def __init__(
        self, publisher: Publisher, groups: Groups, schedule: Schedule, linger: float
    ) -> None:
        """After a failure to publish, the locks last `linger` more seconds."""
        self._linger = linger
        self._publisher, self._groups, self._schedule = publisher, groups, schedule
        self._recent: deque[float] = deque([0.0], maxlen=_BURST_COUNT)
        #: For each queue, the group of the last message, and until when it may be joined.
        self._open: dict[str | None, tuple[str, float]] = {}

    def publish(self, wakeups: Sequence[Wakeup], queue_of: Callable[[str], str | None]) -> int:
        """Returns how many were published. Recovery will announce the others again."""
        by_queue = defaultdict(list)
        for wakeup in wakeups:
            by_queue[queue_of(wakeup.app_id)].append(wakeup)
        published = 0
        for queue, same_queue in by_queue.items():
            size = min(max(_MOST_IN_A_GROUP, len(same_queue) // _MOST_MESSAGES), _LARGEST_GROUP)
            for start in range(0, len(same_queue), size):
                some = same_queue[start : start + size]
                if self._join(some, queue) or self._publish(some, queue):
                    published += len(some)
                else:
                    # Keep the locks a moment, or every new event would try the broker again.
                    with suppress(WebhookBatchError):
                        self._schedule.clear_locks([one.app_id for one in some], after=self._linger)
        return published

    def _join(self, wakeups: Sequence[Wakeup], queue: str | None) -> bool:
        self._recent.append(now := time.monotonic())
        group, until = self._open.get(queue, ("", 0.0))
        size = 0
        if now < until:
            with suppress(WebhookBatchError):
                size = self._groups.join(group, wakeups)
        if not 0 < size < _MOST_IN_A_GROUP:
            self._open.pop(queue, None)
        return size > 0

    def _publish(self, wakeups: Sequence[Wakeup], queue: str | None) -> bool:
        now = time.monotonic()
        is_a_burst = now - self._recent[0] < _BURST_SECONDS
        if len(wakeups) == 1 and not is_a_burst:
            return self._publisher.publish(wakeups[0], queue)
        try:
            group = self._groups.create(wakeups)
        except WebhookBatchError:  # A full Redis refuses the group, but its backlogs must drain.
            return all(self._publisher.publish(one, queue) for one in wakeups)
        published = self._publisher.publish(wakeups[0], queue, group)
        if published and is_a_burst and len(wakeups) < _MOST_IN_A_GROUP:
            self._open[queue] = (group, now + _BURST_SECONDS)
        return published
