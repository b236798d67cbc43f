"""The two Celery tasks.

Every `celery` command imports this module, so the heavy parts load when a task first runs.
"""

from typing import Any

from celery import Task, shared_task
from celery.utils.functional import firstmethod

from .runtime.celery_apps import find_celery_app
from .runtime.publisher import FLUSH_TASK, RECOVER_TASK

# Stated, or the project's global task settings would apply.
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
def flush_app(task: Task, app_id: Any, ticket: str | None = None, queue: str | None = None) -> None:
    """Claim, send and acknowledge an app's batches. Safe at any time, any number of times."""
    from .base.encoding import clean_app_id
    from .runtime.core import runtime_for

    in_worker = not task.request.is_eager and task.app.current_worker_task is not None
    celery_app = find_celery_app(task.app)
    eager = not in_worker and bool(task.request.is_eager or celery_app.conf.task_always_eager)
    runtime_for(celery_app).flush(
        clean_app_id(app_id), ticket, queue, eager=eager, in_worker=in_worker
    )


@shared_task(name=RECOVER_TASK, **_OPTIONS)
def recover(task: Task) -> int:
    """Schedule a flush for whatever a crash or a lost message left. Returns how many."""
    from .runtime.core import runtime_for

    return runtime_for(find_celery_app(task.app)).recover()
