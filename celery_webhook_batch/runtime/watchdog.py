"""Has one worker stand in for beat when recovery is overdue."""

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
    return age is None or age > _OVERDUE_INTERVALS * settings.recovery_interval


def start(runtime: Runtime) -> None:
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
        except Exception:  # A Redis or a broker that is down makes noise enough.
            logger.debug("Could not stand in for beat.", exc_info=True)
            continue
        if stood_in and time.monotonic() >= warn_at:
            warn_at = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            logger.warning(
                "Webhook recovery is overdue, so this worker asks for it. "
                "Is `celery beat` running, and a worker on its queue?"
            )


def _stand_in(runtime: Runtime, uptime: float) -> bool:
    settings, heartbeat = runtime.settings, runtime.schedule.own_heartbeat()
    # In a new deployment, beat may simply not have had its first turn.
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
