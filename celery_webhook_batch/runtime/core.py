"""The parts that serve one Celery app in one process."""

import logging
import os
import signal
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cached_property, partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from celery import Celery

from ..base.interrupts import Shield
from ..buffer import BatchBuffer, Wakeup
from ..config import extension
from ..config.settings import load_settings
from ..connection import broker_link, is_redis, url_link
from ..delivery.background import Background
from ..delivery.flush import Flush
from ..delivery.routes import Routes
from ..errors import BufferUnavailable, ConfigurationError, WebhookBatchError
from ..http import Sender
from . import conf, masking, stopping
from .apps import sends_webhooks
from .publisher import FLUSH_TASK, Publisher
from .reporting import SignalObserver, on_background_thread

logger = logging.getLogger(__name__)

T = TypeVar("T")

_ATTRIBUTE = "webhook_batch_runtime"

masking.watch_django_settings()  # Django may have been imported after the package itself.


class Runtime:
    """Making one validates the settings, and opens no connection."""

    def __init__(self, app: Celery) -> None:
        self.app = app
        self.pid = os.getpid()
        masking.mask_django_settings()
        self.settings = load_settings(conf.read(app))
        if not sends_webhooks(app):
            raise ConfigurationError(
                f"The Celery app {app.main!r} has no webhook_batch_endpoints. Set it "
                "(CELERY_WEBHOOK_BATCH_ENDPOINTS in Django) to a mapping of app ids to endpoints, "
                "or use the Celery app that is set up for webhooks."
            )
        self.routes = Routes(self.settings)
        self.sender = Sender(self.settings)
        self.publisher = Publisher(app)
        self.background = Background(partial(on_background_thread, app))
        self.observer = SignalObserver()
        self._shield = Shield(signal.SIGTERM)
        self._parts: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

    def part(self, make: Callable[["Runtime"], T]) -> T:
        """The one `make(self)`, for parts that layers above add."""
        if (part := self._parts.get(make)) is None:
            part = self._parts[make] = make(self)
        return part

    @cached_property
    def buffer(self) -> BatchBuffer:
        if not (self.app.conf.broker_write_url or self.app.conf.task_always_eager):
            raise ConfigurationError(f"The Celery app {self.app.main!r} has no broker_url. Set it.")
        if self.settings.redis_url:
            link = url_link(self.settings.redis_url, self.app.conf.broker_transport_options)
            return BatchBuffer(link, self.settings)
        broker = self.app.connection_for_write()
        if not is_redis(broker):
            raise ConfigurationError(
                "Events wait in Redis, and the broker is not Redis. Set webhook_batch_redis_url."
            )
        prefix = broker.transport_options.get("global_keyprefix") or ""
        return BatchBuffer(broker_link(broker), self.settings, prefix)

    def wake(self, app_id: str, wakeup: Wakeup) -> bool:
        """Have a flush run for an app whose lock the caller took."""
        if self.app.conf.task_always_eager:
            self.app.tasks[FLUSH_TASK].apply((app_id,), {"ticket": wakeup.ticket})
            return True
        return self._publish(app_id, self.routes.queue(app_id), wakeup)

    def flush(
        self, app_id: str, ticket: str | None, queue: str | None, *, eager: bool, in_worker: bool
    ) -> None:
        route = self.routes.resolve(app_id)
        schedule = partial(self._publish, app_id, route.settings.queue)
        if in_worker and ticket and route.endpoint and route.endpoint.queue not in (None, queue):
            schedule(Wakeup(ticket, 0))  # Only the resolver knew this endpoint's queue.
            return
        flush = Flush(
            app_id,
            route,
            self.buffer,
            self.sender,
            self.observer,
            None if eager else schedule,
            self.background if in_worker else None,
            stopping.is_stopping,
        )
        try:
            # A supervisor may signal the whole process group, which ends a prefork child at once.
            with self._shield if in_worker else nullcontext():
                flush.run(ticket)
        except BufferUnavailable as error:
            if not in_worker:
                raise
            logger.warning("Could not flush app %r. %s Recovery will try again.", app_id, error)

    def recover(self) -> int:
        """Schedule a flush for each app that has work and none coming. Returns how many."""
        self.buffer.inspection.recovery_age(reset=True)
        scheduled, deadline = 0, time.monotonic() + max(self.settings.recovery_interval, 5)
        for app_id in self.buffer.due_apps():
            try:
                ticket = self.buffer.should_schedule_flush(app_id)
            except BufferUnavailable as error:
                # One app with damaged keys must not keep the others from recovery.
                logger.warning("Could not recover app %r. %s", app_id, error)
            else:
                scheduled += bool(ticket and self.wake(app_id, Wakeup(ticket, 0)))
            if self.publisher.is_resting or time.monotonic() > deadline:
                break
        self.buffer.forget_expired_keys()
        if extension.installed:
            extension.installed.recover(self)
        return scheduled

    def close(self) -> None:
        """Wait for background attempts, then close idle connections."""
        self.background.wait(self.settings.claim_timeout)
        self.publisher.close()
        self.sender.close()
        if "buffer" in self.__dict__:
            self.buffer.store.link.close()

    def _publish(self, app_id: str, queue: str | None, wakeup: Wakeup) -> bool:
        # A broker redelivers a message that is held too long, so long waits go in steps.
        wait = min(wakeup.wait, max(self.settings.retry_max, self.settings.delay))
        if self.publisher.publish(app_id, wakeup.ticket, wait, queue):
            return True
        # Keep the lock a moment, or every event of this app would try the broker again.
        with suppress(WebhookBatchError):
            self.buffer.clear_flush_lock(app_id, after=min(self.settings.recovery_interval, 2))
        return False


def existing_runtime(app: Celery) -> Runtime | None:
    runtime: Runtime | None = app.__dict__.get(_ATTRIBUTE)
    return runtime if runtime and runtime.pid == os.getpid() else None


def runtime_for(app: Celery) -> Runtime:
    """The app's runtime. A forked child gets its own, since threads and locks do not carry over."""
    runtime = existing_runtime(app)
    if runtime is None:
        runtime = app.__dict__[_ATTRIBUTE] = Runtime(app)
    return runtime


def forget_runtime(app: Celery) -> None:
    """Close the app's runtime, so that the next use reads the settings again."""
    if runtime := existing_runtime(app):
        runtime.close()
        app.__dict__.pop(_ATTRIBUTE, None)
