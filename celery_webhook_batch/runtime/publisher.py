"""Publishes flush messages on broker connections with short timeouts.

A broker that is down therefore delays the caller by only about a second.
"""

import logging
import time
from queue import Empty, SimpleQueue
from typing import Any

from celery import Celery

from ..base.cooldown import Cooldown
from ..buffer import Wakeup
from .messages import FLUSH_TASK

logger = logging.getLogger(__name__)

TIMEOUT = 1.0
_MOST_IDLE = 8


class Publisher:
    """Publishes flush messages to Celery's broker, and keeps a few idle connections for that."""

    def __init__(self, celery_app: Celery) -> None:
        self._celery_app = celery_app
        # Not Celery's pool of producers, whose connections have no timeouts.
        self._idle: SimpleQueue[Any] = SimpleQueue()
        self.cooldown = Cooldown()

    def publish(self, wakeup: Wakeup, queue: str | None, list_name: str) -> bool:
        """Publish a Celery message that asks for a flush, and return whether that worked.

        A failure on a reused connection is retried on a new one, which may publish the message
        twice. That is harmless: both copies carry the same single-use ticket, so only one starts a
        flush.
        """
        started = time.monotonic()
        while not self.cooldown.is_active:
            producer = reused = self._take_idle()
            try:
                producer = producer or self._celery_app.amqp.Producer(
                    self.connection(), auto_declare=False
                )
                self._send(producer, wakeup, queue, list_name)
            except Exception as error:
                if producer:
                    _discard(producer)
                self.close()  # Whatever ended this connection has probably ended the others.
                self.cooldown.note_failure(started)
                if reused and not self.cooldown.is_active:
                    continue
                logger.warning(
                    "Could not publish a flush for endpoint %r (%s: %s). "
                    "Its events are stored, and the recovery sweep will schedule it.",
                    *(wakeup.app_id, type(error).__name__, error),
                )
                return False
            if self._idle.qsize() < _MOST_IDLE:
                self._idle.put(producer)
            else:
                _discard(producer)
            return True
        return False

    def close(self) -> None:
        while producer := self._take_idle():
            _discard(producer)

    def _take_idle(self) -> Any:
        try:
            return self._idle.get_nowait()
        except Empty:
            return None

    def connection(self) -> Any:
        """Return a new broker connection that fails quickly if the broker is down."""
        connection = self._celery_app.connection_for_write(connect_timeout=TIMEOUT)
        failover_count = (
            0 if connection.transport_cls == "sentinel" else max(len(connection.alt) - 1, 0)
        )
        connection.transport_options = {
            **connection.transport_options,
            **dict.fromkeys(("socket_timeout", "socket_connect_timeout"), TIMEOUT),
            **dict.fromkeys(("read_timeout", "write_timeout"), TIMEOUT),
            **dict.fromkeys(("interval_start", "interval_step"), 0),
            "max_retries": failover_count,
            "retry_on_timeout": False,
        }
        return connection

    def _send(self, producer: Any, wakeup: Wakeup, queue: str | None, list_name: str) -> None:
        # No countdown is set: the worker's pool waits for the start time, by Redis's clock.
        routing = {"queue": queue} if queue else {}
        arguments = (wakeup.app_id,)
        keywords = {"ticket": wakeup.ticket, **routing, "group": list_name}
        self._celery_app.tasks[FLUSH_TASK].apply_async(
            arguments,
            keywords,
            argsrepr=repr(arguments),  # Celery's own way to make these is slow.
            kwargsrepr=repr(keywords),
            producer=producer,
            retry=False,
            add_to_parent=False,
            timeout=TIMEOUT,
            confirm_timeout=TIMEOUT,
            **routing,
        )


def _discard(producer: Any) -> None:
    connection = producer.connection
    try:
        if connection.transport.driver_type == "amqp":
            connection.collect()  # close() would wait for the broker's reply.
        else:
            connection.close()  # collect() would set the whole process's default socket timeout.
    except Exception:
        logger.debug("Could not close a broker connection.", exc_info=True)
