"""Makes one worker publish the `recover` task when Celery beat has not done so for too long."""

import logging
import threading
import time

from ..config.settings import Settings
from . import stop_flag
from .core import Runtime
from .messages import RECOVER_TASK, sweep_options

logger = logging.getLogger(__name__)

_OVERDUE_INTERVALS = 5
_SECONDS_BETWEEN_WARNINGS = 600


def is_overdue(age: float | None, settings: Settings) -> bool:
    """Return whether the recovery sweep is overdue, given the seconds since it last ran.

    An `age` of `None` means that the sweep has never run, which counts as overdue.
    """
    return age is None or age > _OVERDUE_INTERVALS * settings.recovery_interval


def start(runtime: Runtime) -> None:
    """Start the thread that requests the recovery sweep whenever Celery beat fails to."""
    threading.Thread(
        target=_watch, args=(runtime,), name="webhook-batch-watch", daemon=True
    ).start()


def _watch(runtime: Runtime) -> None:
    settings, started, warn_at = runtime.settings, time.monotonic(), 0.0
    while True:
        time.sleep(settings.recovery_interval)
        if stop_flag.is_stopping():
            return
        try:
            stood_in = _stand_in(runtime, time.monotonic() - started)
        except Exception:  # Other code already logs that Redis or the broker is down.
            logger.debug("Could not stand in for beat.", exc_info=True)
            continue
        if stood_in and time.monotonic() >= warn_at:
            warn_at = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            logger.warning(
                "The webhook recovery sweep is overdue, so this worker asks for it. "
                "Is `celery beat` running, and a worker on its queue?"
            )


def _stand_in(runtime: Runtime, uptime: float) -> bool:
    """Publish the `recover` task if Celery beat is late with it, and return whether it was sent.

    A lease in Redis lets only one worker publish in each interval.
    """
    settings, heartbeat = runtime.settings, runtime.schedule.own_heartbeat()
    # If no sweep has ever run, go by the uptime: in a new deployment, beat may not have started
    # yet.
    if not is_overdue(uptime if heartbeat.age is None else heartbeat.for_beat, settings):
        return False
    if not runtime.schedule.lease_stand_in(0.9 * settings.recovery_interval):
        return False
    with runtime.publisher.connection() as connection:
        runtime.celery_app.tasks[RECOVER_TASK].apply_async(
            kwargs={"stand_in": True},
            connection=connection,
            retry=False,
            **sweep_options(settings),
        )
    return True
