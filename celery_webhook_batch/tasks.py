"""The two Celery tasks.

Every `celery` command imports this module, so the heavy parts load when a task first runs.
"""

from typing import Any

from celery import Task, shared_task

from .runtime.publisher import FLUSH_TASK, RECOVER_TASK

# Stated, or the project's global task settings would apply.
_OPTIONS: dict[str, Any] = {
    "bind": True,
    "ignore_result": True,
    "store_errors_even_if_ignored": False,
    "track_started": False,
    "acks_late": False,  # The claim in Redis covers a crash.
    "rate_limit": 0,
    # None would inherit. A worker that has limits of its own gets long ones: see `lifecycle`.
    "soft_time_limit": 0,
    "time_limit": 0,
}


@shared_task(name=FLUSH_TASK, **_OPTIONS)
def flush_app(task: Task, app_id: Any, ticket: str | None = None, queue: str | None = None) -> None:
    """Claim, send and acknowledge an app's batches. Safe at any time, any number of times."""
    from .encoding import clean_app_id
    from .runtime.core import runtime_for

    in_worker = not task.request.is_eager and task.app.current_worker_task is not None
    eager = not in_worker and bool(task.request.is_eager or task.app.conf.task_always_eager)
    runtime_for(task.app).flush(
        clean_app_id(app_id), ticket, queue, eager=eager, in_worker=in_worker
    )


@shared_task(name=RECOVER_TASK, **_OPTIONS)
def recover(task: Task) -> int:
    """Schedule a flush for whatever a crash or a lost message left. Returns how many."""
    from .runtime.core import runtime_for

    return runtime_for(task.app).recover()
