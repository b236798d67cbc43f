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
from ..buffer import Appender, Claims, Inspection, Schedule, Store, Wakeup
from ..config import plugins
from ..config.loading import load_settings
from ..connection import broker_link, is_redis, url_link
from ..delivery.background import Background
from ..delivery.flush import Flush
from ..delivery.routes import Routes
from ..errors import BufferUnavailable, ConfigurationError, WebhookBatchError
from ..http import Sender
from . import conf, masking, stopping
from .celery_apps import sends_webhooks
from .publisher import FLUSH_TASK, Publisher
from .reporting import SignalObserver, on_background_thread

logger = logging.getLogger(__name__)

T = TypeVar("T")

_ATTRIBUTE = "webhook_batch_runtime"

masking.watch_django_settings()  # Django may have been imported after the package itself.


class Runtime:
    """Making one validates the settings, and opens no connection."""

    def __init__(self, celery_app: Celery) -> None:
        self.celery_app = celery_app
        self.pid = os.getpid()
        masking.mask_django_settings()
        self.settings = load_settings(conf.read(celery_app))
        if not sends_webhooks(celery_app):
            raise ConfigurationError(
                f"The Celery app {celery_app.main!r} has no webhook_batch_endpoints. Set it "
                "(CELERY_WEBHOOK_BATCH_ENDPOINTS in Django) to a mapping of app ids to endpoints, "
                "or use the Celery app that is set up for webhooks."
            )
        self.routes = Routes(self.settings)
        self.sender = Sender(self.settings)
        self.publisher = Publisher(celery_app)
        self.background = Background(partial(on_background_thread, celery_app))
        self.observer = SignalObserver()
        self._shield = Shield(signal.SIGTERM)
        self._shared: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

    def shared(self, make: Callable[["Runtime"], T]) -> T:
        """This runtime's one `make(self)`, for the parts that higher layers add."""
        if (made := self._shared.get(make)) is None:
            made = self._shared[make] = make(self)
        return made

    @cached_property
    def store(self) -> Store:
        """Getting it checks the Redis settings. Tests that only capture events never do."""
        celery_app, conf = self.celery_app, self.celery_app.conf
        if not (conf.broker_write_url or conf.task_always_eager):
            raise ConfigurationError(
                f"The Celery app {celery_app.main!r} has no broker_url. Set it."
            )
        if self.settings.redis_url:
            link = url_link(self.settings.redis_url, conf.broker_transport_options)
            return Store(link, self.settings)
        broker = celery_app.connection_for_write()
        if not is_redis(broker):
            raise ConfigurationError(
                "Events wait in Redis, and the broker is not Redis. Set webhook_batch_redis_url."
            )
        prefix = broker.transport_options.get("global_keyprefix") or ""
        return Store(broker_link(broker), self.settings, prefix)

    @cached_property
    def appender(self) -> Appender:
        return Appender(self.store)

    @cached_property
    def claims(self) -> Claims:
        return Claims(self.store)

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.store)

    @cached_property
    def inspection(self) -> Inspection:
        return Inspection(self.store)

    def wake(self, app_id: str, wakeup: Wakeup) -> bool:
        """Have a flush run for an app whose lock the caller took."""
        if self.celery_app.conf.task_always_eager:
            self.celery_app.tasks[FLUSH_TASK].apply((app_id,), {"ticket": wakeup.ticket})
            return True
        return self._publish(app_id, self.routes.queue(app_id), wakeup)

    def flush(
        self, app_id: str, ticket: str | None, queue: str | None, *, eager: bool, in_worker: bool
    ) -> None:
        route = self.routes.resolve(app_id)
        publish = partial(self._publish, app_id, route.settings.queue)
        if in_worker and ticket and route.endpoint and route.endpoint.queue not in (None, queue):
            publish(Wakeup(ticket, 0))  # Only the resolver knew this endpoint's queue.
            return
        flush = Flush(
            app_id,
            route,
            self.claims,
            self.schedule,
            self.sender,
            self.observer,
            None if eager else publish,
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
        self.schedule.recovery_age(runs_now=True)
        scheduled, deadline = 0, time.monotonic() + max(self.settings.recovery_interval, 5)
        for app_id in self.schedule.due_apps():
            try:
                ticket = self.schedule.announce(app_id)
            except BufferUnavailable as error:
                # One app with damaged keys must not keep the others from recovery.
                logger.warning("Could not recover app %r. %s", app_id, error)
            else:
                scheduled += bool(ticket and self.wake(app_id, Wakeup(ticket, 0)))
            if self.publisher.cooldown.is_active or time.monotonic() > deadline:
                break
        self.schedule.forget_expired_keys()
        for step in plugins.recovery_steps:
            step(self)
        return scheduled

    def close(self) -> None:
        """Wait for background attempts, then close idle connections."""
        self.background.wait(self.settings.claim_timeout)
        self.publisher.close()
        self.sender.close()
        if "store" in self.__dict__:
            self.store.link.close()

    def _publish(self, app_id: str, queue: str | None, wakeup: Wakeup) -> bool:
        # A broker redelivers a message that is held too long, so long waits go in steps.
        wait = min(wakeup.wait, max(self.settings.retry_max, self.settings.delay))
        if self.publisher.publish(app_id, wakeup.ticket, wait, queue):
            return True
        # Keep the lock a moment, or every event of this app would try the broker again.
        with suppress(WebhookBatchError):
            self.schedule.clear_lock(app_id, after=min(self.settings.recovery_interval, 2))
        return False


def existing_runtime(celery_app: Celery) -> Runtime | None:
    runtime: Runtime | None = celery_app.__dict__.get(_ATTRIBUTE)
    return runtime if runtime and runtime.pid == os.getpid() else None


def runtime_for(celery_app: Celery) -> Runtime:
    """The app's runtime. A forked child gets its own, since threads and locks do not carry over."""
    runtime = existing_runtime(celery_app)
    if runtime is None:
        runtime = celery_app.__dict__[_ATTRIBUTE] = Runtime(celery_app)
    return runtime


def forget_runtime(celery_app: Celery) -> None:
    """Close the app's runtime, so that the next use reads the settings again."""
    if runtime := existing_runtime(celery_app):
        runtime.close()
        celery_app.__dict__.pop(_ATTRIBUTE, None)
