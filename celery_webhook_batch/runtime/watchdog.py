"""Warns in a worker's log when recovery does not run: a forgotten beat is otherwise silent."""

import logging
import threading
import time
from contextlib import suppress

from ..config.settings import Settings
from ..errors import WebhookBatchError
from . import stopping
from .core import Runtime

logger = logging.getLogger(__name__)

INTERVALS = 5
_BETWEEN_WARNINGS = 600


def is_overdue(age: float | None, settings: Settings) -> bool:
    return age is None or age > INTERVALS * settings.recovery_interval


def start(runtime: Runtime) -> None:
    threading.Thread(
        target=_watch, args=(runtime,), name="webhook-batch-watch", daemon=True
    ).start()


def _watch(runtime: Runtime) -> None:
    patience = INTERVALS * runtime.settings.recovery_interval
    while True:
        time.sleep(patience)
        if stopping.is_stopping():
            return
        with suppress(WebhookBatchError):  # A Redis that is down makes noise enough.
            if is_overdue(runtime.schedule.recovery_age(), runtime.settings):
                logger.warning(
                    "Webhook recovery has not run for over %g s, so events that a crash leaves "
                    "will wait. Is `celery beat` running, and a worker on its queue?",
                    patience,
                )
                time.sleep(_BETWEEN_WARNINGS)
