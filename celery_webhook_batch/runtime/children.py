"""Makes a prefork child process, whether forked or spawned, finish its attempts before it ends."""

import json
import os
import signal
import time
from typing import Any, NamedTuple

from billiard.common import TERM_SIGNAL
from billiard.compat import mem_rss
from celery import signals

from . import stop_flag
from .celery_apps import all_celery_apps

#: The environment variable that describes the parent. A spawned child inherits nothing else.
_VARIABLE = "WEBHOOK_BATCH_PARENT"


class _Parent(NamedTuple):
    """What a child process needs to know about the worker's main process."""

    pid: int
    stop_flag: str
    most_tasks: int | None
    most_memory: int | None
    time_limits: list[float | None]
    #: The longest time that a child may need to finish its attempts.
    seconds_to_finish: float


def describe_parent(worker: Any, seconds_to_finish: float) -> None:
    """Put what the worker's child processes need to know into an environment variable.

    That includes the worker's limits on tasks, memory and time, and the path of the file that says
    whether the worker is stopping. Call this in the main process, before it starts its children.
    """
    parent = _Parent(
        os.getpid(),
        stop_flag.make_flag(),
        worker.max_tasks_per_child,
        worker.max_memory_per_child,
        [worker.time_limit, worker.soft_time_limit],
        seconds_to_finish,
    )
    os.environ[_VARIABLE] = json.dumps(parent)


def set_up_child() -> None:
    """Make a worker's new child process finish its webhook requests in flight before it exits."""
    parent = _Parent(*json.loads(os.environ[_VARIABLE])) if _VARIABLE in os.environ else None
    # The solo pool runs its tasks in the main process.
    if parent is None or parent.pid == os.getpid():
        return
    stop_flag.watch_flag(parent.stop_flag)
    signals.worker_process_shutdown.connect(_finish_attempts)
    if parent.most_tasks or parent.most_memory:
        _LastTaskHook(parent)


def _finish_attempts(**_: object) -> None:
    from .core import existing_runtime

    # Ignore the termination signal: the child is ending anyway, and autoscale would take it for
    # idle and signal it again.
    handler = signal.signal(TERM_SIGNAL, signal.SIG_IGN)
    try:
        for runtime in filter(None, map(existing_runtime, all_celery_apps())):
            runtime.close()
    finally:
        signal.signal(TERM_SIGNAL, handler)


class _LastTaskHook:
    """Delays the end of a child process's last task until its webhook requests have finished.

    Celery replaces a child that reaches its limit of tasks or memory. If the child waited for the
    requests after its last task had ended, Celery would see it as idle and assign it another task.
    That task would be stuck behind the requests, even while other children are free.
    """

    def __init__(self, parent: _Parent) -> None:
        self._parent, self._tasks, self._started = parent, 0, 0.0
        signals.task_prerun.connect(self._before, weak=False)
        signals.task_postrun.connect(self._after, weak=False)

    def _before(self, task: Any, **_: object) -> None:
        if not task.request.is_eager:
            self._tasks, self._started = self._tasks + 1, time.monotonic()

    def _after(self, task: Any, **_: object) -> None:
        if not task.request.is_eager and self._is_last():
            limits = (*(task.request.timelimit or ()), task.time_limit, task.soft_time_limit)
            needed = time.monotonic() - self._started + self._parent.seconds_to_finish
            # The wait counts as the task's time, and must not make a finished task fail.
            if all(not limit or limit > needed for limit in (*limits, *self._parent.time_limits)):
                _finish_attempts()

    def _is_last(self) -> bool:
        most_tasks, most_memory = self._parent.most_tasks, self._parent.most_memory
        return bool(self._tasks == most_tasks or (most_memory and mem_rss() > most_memory))
