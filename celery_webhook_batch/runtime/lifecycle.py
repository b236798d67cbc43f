"""The Celery signal handlers that run when a worker or beat starts or stops."""

import sys
from typing import TYPE_CHECKING, Any

from celery import Celery, signals

from ..errors import ConfigurationError
from ..fast_delete import worker_command
from . import celery_5_7_0, children, conf, masking, stop_flag
from .celery_apps import sends_webhooks
from .messages import FLUSH_TASK, RECOVER_TASK, sweep_options

if TYPE_CHECKING:
    from .core import Runtime

_worker_celery_apps: list[Celery] = []

if "django.conf" in sys.modules:
    masking.watch_django_settings()


def _checked_runtime(celery_app: Celery) -> "Runtime | None":
    """Return the Celery app's runtime, or `None` if the app is not set up to send webhooks.

    Invalid settings end the process with a message.
    """
    try:
        if not (conf.has_settings_in_own_namespace(celery_app) or sends_webhooks(celery_app)):
            return None
        from .core import runtime_for

        masking.mask_celery_settings(celery_app, seal=True)
        runtime = runtime_for(celery_app)
        runtime.scripts  # noqa: B018 - checks the Redis settings
    except ConfigurationError as error:
        # Celery would only log an ordinary exception, and start anyway.
        sys.exit(f"celery-webhook-batch: {error}")
    return runtime


@signals.import_modules.connect
def _on_import_modules(sender: Celery, **_: object) -> None:
    # `celery report` sends this signal before it prints the settings.
    masking.mask_celery_settings(sender)


@signals.worker_init.connect
def _on_worker_init(sender: Any, **_: object) -> None:
    worker_command.register()
    if runtime := _checked_runtime(sender.app):
        _worker_celery_apps.append(sender.app)
        children.describe_parent(sender, 2 * runtime.settings.claim_timeout + 2)
        celery_5_7_0.survive_broker_restarts()
        # Celery's pool applies the worker's time limits to a task that has none, so give our tasks
        # long ones. They are not always set, because they cost every flush two timers.
        if sender.time_limit or sender.soft_time_limit:
            for name in (FLUSH_TASK, RECOVER_TASK):
                task = sender.app.tasks[name]
                task.soft_time_limit = task.soft_time_limit or 3600
                task.time_limit = task.time_limit or 3660


@signals.worker_process_init.connect
def _on_process_init(**_: object) -> None:
    children.set_up_child()


@signals.worker_ready.connect
def _on_worker_ready(sender: Any, **_: object) -> None:
    if sender.app in _worker_celery_apps:
        from . import core, watchdog

        watchdog.start(core.runtime_for(sender.app))


@signals.worker_shutting_down.connect
def _on_shutting_down(**_: object) -> None:
    stop_flag.mark_stopping()


@signals.worker_shutdown.connect
def _finish_attempts(**_: object) -> None:
    for celery_app in _worker_celery_apps:
        from .core import existing_runtime

        if runtime := existing_runtime(celery_app):
            runtime.close()


@signals.beat_init.connect
def _on_beat_init(sender: Any, **_: object) -> None:
    # Add the recovery sweep to the schedule here: this is the only hook that works with every
    # scheduler and in any order of imports.
    if runtime := _checked_runtime(sender.app):
        settings = runtime.settings
        options = sweep_options(settings)
        options["expire_seconds"] = options["expires"]  # How django-celery-beat spells it.
        entry = {"task": RECOVER_TASK, "schedule": settings.recovery_interval, "options": options}
        sender.scheduler.update_from_dict({RECOVER_TASK: entry})
