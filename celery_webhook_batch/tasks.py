"""The package's two Celery tasks: `flush_app` and the recovery sweep, `recover`.

Every `celery` command imports this module, so the heavy parts are imported when a task first runs.
"""

from typing import Any

from celery import Task, shared_task
from celery.utils.functional import firstmethod

from .runtime.celery_apps import find_celery_app
from .runtime.messages import FLUSH_TASK, RECOVER_TASK

# These are set explicitly, so that the application's defaults for all tasks do not apply.
_OWN_OPTIONS: dict[str, Any] = {
    "ignore_result": True,
    "store_errors_even_if_ignored": False,
    "track_started": False,
    # After a crash, the claim in Redis expires and the flush is scheduled again.
    "acks_late": False,
    "expires": None,
    "rate_limit": 0,
    # 0 means no limit, whereas None would inherit the application's. If the worker has time limits
    # of its own, `runtime/lifecycle.py` replaces these with long ones.
    "soft_time_limit": 0,
    "time_limit": 0,
}


def _annotate(task: Any) -> None:
    """Apply Celery's `task_annotations` to one of this package's tasks.

    An annotation overrides `_OWN_OPTIONS` only if it singles this task out. An annotation for all
    tasks does not.
    """
    super(task, task).annotate()
    any_other_task = type("AnyOtherTask", (task,), {"name": "any.other.task"})
    for_this, for_any = (
        firstmethod("annotate")(task.app.annotations, task_class) or {}
        for task_class in (task, any_other_task)
    )
    singled_out = {name: value for name, value in for_this.items() if value != for_any.get(name)}
    for name, value in _OWN_OPTIONS.items():
        setattr(task, name, singled_out.get(name, value))


_OPTIONS = {**_OWN_OPTIONS, "bind": True, "annotate": classmethod(_annotate)}


@shared_task(name=FLUSH_TASK, **_OPTIONS)
def flush_app(
    task: Task,
    app_id: Any,
    ticket: str | None = None,
    queue: str | None = None,
    group: str | None = None,
) -> None:
    """Send an endpoint's waiting events. It is safe to call at any time, any number of times.

    In a worker, the task queues the flush in the process's pool and returns. Called directly or
    eagerly, it returns only after the flush.

    The package sets the other arguments in its own messages. `ticket` identifies the scheduled
    flush, `queue` is the message's Celery queue, and `group` names a list in Redis from which the
    worker takes further flushes for about a second.
    """
    from .base.encoding import clean_app_id
    from .buffer import Wakeup
    from .runtime.core import runtime_for
    from .runtime.inline_flush import flush_inline

    runtime, request = runtime_for(find_celery_app(task.app)), task.request
    wakeup = Wakeup(clean_app_id(app_id), ticket or "")
    if request.called_directly or request.is_eager:
        eager = bool(request.is_eager or runtime.celery_app.conf.task_always_eager)
        flush_inline(runtime, wakeup, eager=eager)
    else:
        runtime.flusher.handle_message(wakeup, queue, group)


@shared_task(name=RECOVER_TASK, **_OPTIONS)
def recover(task: Task, stand_in: bool = False) -> int:
    """Schedule flushes for retries that are nearly due, and for work that a crash left behind.

    Return how many flushes were scheduled. `stand_in` says that a worker asked for this run because
    Celery beat has not.
    """
    from .runtime.core import runtime_for

    in_a_worker = not (task.request.called_directly or task.request.is_eager)
    runtime = runtime_for(find_celery_app(task.app))
    return runtime.sweep(stand_in=stand_in, in_a_worker=in_a_worker)
