"""The Celery tasks.

Every `celery` command imports this module, so the heavy parts load when a task first runs.
"""

from typing import Any

from celery import Task, shared_task
from celery.utils.functional import firstmethod

from .runtime.celery_apps import find_celery_app
from .runtime.messages import FLUSH_TASK, RECOVER_TASK

# Set explicitly, so that the project's settings for all tasks do not apply.
_OWN_OPTIONS: dict[str, Any] = {
    "ignore_result": True,
    "store_errors_even_if_ignored": False,
    "track_started": False,
    "acks_late": False,  # The claim in Redis covers a crash.
    "expires": None,
    "rate_limit": 0,
    # None would inherit. A worker that has limits of its own gets long ones: see `lifecycle`.
    "soft_time_limit": 0,
    "time_limit": 0,
}


def _annotate(task: Any) -> None:
    """Apply `task_annotations`. Only one that singles this task out changes `_OWN_OPTIONS`."""
    super(task, task).annotate()
    any_other_task = type("AnyOtherTask", (task,), {"name": "any.other.task"})
    for_this, for_any = (
        firstmethod("annotate")(task.app.annotations, one) or {} for one in (task, any_other_task)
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
    """Claim, send and acknowledge an app's batches. Safe at any time, any number of times.

    From a message, it starts that work in the worker's pool and returns. Called directly or
    eagerly, it does the work first. `group` names further apps that share the message.
    """
    from .base.encoding import clean_app_id
    from .buffer import Wakeup
    from .runtime.core import runtime_for
    from .runtime.inline_flush import flush_here

    runtime, request = runtime_for(find_celery_app(task.app)), task.request
    wakeups = [Wakeup(clean_app_id(app_id), ticket or "")]
    if group:
        wakeups += [one for one in runtime.groups.take(group) if one != wakeups[0]]
    if request.called_directly or request.is_eager:
        eager = bool(request.is_eager or runtime.celery_app.conf.task_always_eager)
        for one in wakeups:
            flush_here(runtime, one, eager=eager)
    else:
        runtime.flusher.accept(wakeups, queue)


@shared_task(name=RECOVER_TASK, **_OPTIONS)
def recover(task: Task, stand_in: bool = False) -> int:
    """Announce the retries that are nearly due, and whatever a crash left. Returns how many.

    `stand_in` says that a worker asked for this run, because beat has not.
    """
    from .runtime.core import runtime_for

    in_a_worker = not (task.request.called_directly or task.request.is_eager)
    runtime = runtime_for(find_celery_app(task.app))
    return runtime.sweep(stand_in=stand_in, in_a_worker=in_a_worker)
