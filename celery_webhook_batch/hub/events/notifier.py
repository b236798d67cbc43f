"""Tells the workers, through Redis, that endpoints have new deliveries in the database.

A notification that fails or is lost only delays the events. They are already in the database, where
the periodic recovery sweep finds them.
"""

import logging
import math
import threading
import time
from collections import deque
from contextlib import suppress

from ...base.cooldown import Cooldown
from ...errors import WebhookBatchError
from ...runtime.core import Runtime

logger = logging.getLogger(__name__)

#: This many notifications within this time are a burst.
_BURST_COUNT, _BURST_SECONDS = 20, 0.15
#: How long the notifications of a burst gather before they are sent together.
_GATHER_SECONDS = 0.01


class Notifier:
    """Schedules flushes for the endpoints that one process has published to.

    Normally the publishing thread schedules the flush in Redis itself, right after its commit. In a
    burst of publishing, waiting for Redis would take a third of that thread's time. So during a
    burst, a background thread schedules the flushes, many at a time. It ends when the burst does.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._cooldown = runtime, Cooldown()
        self._recent = deque([-math.inf], maxlen=_BURST_COUNT)
        self._lock, self._gathered = threading.Lock(), set[str]()
        self._thread: threading.Thread | None = None
        runtime.on_close.append(self._finish)

    def notify(self, app_ids: set[str], is_early: bool) -> None:
        """Schedule a flush for each of the endpoints, and log any failure instead of raising.

        `is_early` is true if the transaction that wrote the deliveries has not committed yet. The
        flushes are then delayed, so that the commit can finish first.
        """
        self._recent.append(now := time.monotonic())
        is_a_burst = len(self._recent) == _BURST_COUNT and now - self._recent[0] < _BURST_SECONDS
        may_wait = is_a_burst and not (is_early or self._runtime.celery_app.conf.task_always_eager)
        if not (may_wait and self._leave_to_the_thread(app_ids)):
            self._send(app_ids, is_early)

    def _leave_to_the_thread(self, app_ids: set[str]) -> bool:
        """Pass the endpoints to the background thread, which schedules their flushes.

        Return `False` if that thread is not running and cannot be started.
        """
        with self._lock, suppress(RuntimeError):  # Python starts no thread while it exits.
            if self._thread is None:
                # It is no daemon, so a script that ends after a burst waits for the last group.
                thread = threading.Thread(target=self._serve, name="webhook-batch-notify")
                thread.daemon = False
                thread.start()
                self._thread = thread
            self._gathered |= app_ids
            return True
        return False

    def _serve(self) -> None:
        while True:
            time.sleep(_GATHER_SECONDS)
            with self._lock:
                app_ids, self._gathered = self._gathered, set()
                if not app_ids:
                    self._thread = None
                    return
            self._send(app_ids, is_early=False)

    def _finish(self) -> None:
        if thread := self._thread:
            thread.join(self._runtime.settings.claim_timeout)

    def _send(self, app_ids: set[str], is_early: bool) -> None:
        if self._cooldown.is_active:
            return
        runtime, started = self._runtime, time.monotonic()
        try:
            wakeups = runtime.window.notify_waiting(list(app_ids), is_early=is_early)
            runtime.dispatch_flushes(wakeups)
        except WebhookBatchError as error:
            self._cooldown.note_failure(started)
            logger.warning(
                "Published events wait in the database for the recovery sweep. %s", error
            )
        except Exception:  # In Celery's eager mode, the whole flush runs here.
            logger.exception("Could not flush after the commit.")
