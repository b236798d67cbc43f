"""Finishes a prefork child's attempts inside its last task, before Celery recycles the child.

After that task, Celery would take the child for idle and give it another, which would then wait
for the attempts too, even while other children are free.
"""

import os
import time
from collections.abc import Callable
from typing import Any

from billiard.compat import mem_rss
from celery import signals


class LastTaskHook:
    def __init__(self, worker: Any, finish: Callable[[], None], longest_wait: float) -> None:
        """`finish` takes at most `longest_wait` seconds."""
        self._worker, self._finish, self._longest_wait = worker, finish, longest_wait
        self._parent = os.getpid()
        self._tasks, self._started = 0, 0.0
        signals.task_prerun.connect(self._before, weak=False)
        signals.task_postrun.connect(self._after, weak=False)

    def _before(self, task: Any, **_: object) -> None:
        if not task.request.is_eager:
            self._tasks, self._started = self._tasks + 1, time.monotonic()

    def _after(self, task: Any, **_: object) -> None:
        if os.getpid() != self._parent and not task.request.is_eager and self._is_last():
            worker = self._worker
            limits = (*(task.request.timelimit or ()), task.time_limit, task.soft_time_limit)
            needed = time.monotonic() - self._started + self._longest_wait
            # The wait counts as the task's time, and must not make a finished task fail.
            if all(
                not one or one > needed
                for one in (*limits, worker.time_limit, worker.soft_time_limit)
            ):
                self._finish()

    def _is_last(self) -> bool:
        most_tasks, most_memory = (
            self._worker.max_tasks_per_child,
            self._worker.max_memory_per_child,
        )
        return bool(self._tasks == most_tasks or (most_memory and mem_rss() > most_memory))
