"""The parts that serve one Celery app in one process."""

import logging
import os
import threading
import time
import zlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

from celery import Celery

from ..buffer import (
    Appender,
    Eraser,
    Groups,
    Inspection,
    PreparedEvents,
    Schedule,
    ScriptRunner,
    Wakeup,
    Window,
)
from ..config.loading import load_settings
from ..connection import broker_link, is_redis, url_link
from ..delivery.attempt_queue import AttemptQueue
from ..delivery.hub_protocol import Hub
from ..delivery.routes import Routes
from ..errors import ConfigurationError, DatabaseUnavailable
from ..http import Sender
from . import conf, hub_lookup, masking
from .announcer import Announcer
from .celery_apps import sends_webhooks
from .hub_threads import MOST_CHALLENGES
from .messages import FLUSH_TASK
from .pooled_flusher import PooledFlusher
from .publisher import Publisher
from .reporter import report_in_doubt
from .user_context import TaskContext

logger = logging.getLogger(__name__)

T = TypeVar("T")

_ATTRIBUTE = "webhook_batch_runtime"
_RECOVERY_PAGE = 500

masking.watch_django_settings()  # Django may have been imported after the package itself.


class Runtime:
    """Making one validates the settings, and opens no connection."""

    def __init__(self, celery_app: Celery) -> None:
        self.celery_app = celery_app
        masking.mask_django_settings()
        self.settings = load_settings(conf.read(celery_app))
        if not sends_webhooks(celery_app):
            raise ConfigurationError(
                f"The Celery app {celery_app.main!r} has no webhook_batch_endpoints. Set it "
                "(CELERY_WEBHOOK_BATCH_ENDPOINTS in Django) to a mapping of app ids to endpoints, "
                "or set webhook_batch_database, or use the Celery app that is set up for webhooks."
            )
        hub_lookup.maker(self.settings)  # Refuses two hubs.
        self.routes = Routes(self.settings, lambda: self.hub)
        self.sender = Sender(self.settings)
        self.publisher = Publisher(celery_app)
        self.on_close: list[Callable[[], None]] = []
        self._flusher: PooledFlusher | None = None
        self._flusher_lock = threading.Lock()
        self._shared: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

    def shared(self, make: Callable[["Runtime"], T]) -> T:
        """This runtime's one `make(self)`, for the parts that higher layers add."""
        made: T | None = self._shared.get(make)
        if made is None:
            made = cast(T, self._shared.setdefault(make, make(self)))
        return made

    @property
    def hub(self) -> Hub | None:
        make = hub_lookup.maker(self.settings)
        return self.shared(make) if make else None

    @cached_property
    def store(self) -> ScriptRunner:
        """Getting it checks the Redis settings. Tests that only capture events never do."""
        celery_app, conf = self.celery_app, self.celery_app.conf
        if not (conf.broker_write_url or conf.task_always_eager):
            raise ConfigurationError(
                f"The Celery app {celery_app.main!r} has no broker_url. Set it."
            )
        if self.settings.redis_url:
            link = url_link(self.settings.redis_url, conf.broker_transport_options)
            return ScriptRunner(link, self.settings)
        broker = celery_app.connection_for_write()
        if not is_redis(broker):
            raise ConfigurationError(
                "Events wait in Redis, and the broker is not Redis. Set webhook_batch_redis_url."
            )
        prefix = broker.transport_options.get("global_keyprefix") or ""
        return ScriptRunner(broker_link(broker), self.settings, prefix)

    @cached_property
    def appender(self) -> Appender:
        return Appender(self.store)

    @cached_property
    def prepared_events(self) -> PreparedEvents:
        return PreparedEvents(self.store)

    @cached_property
    def window(self) -> Window:
        return Window(self.store)

    @cached_property
    def eraser(self) -> Eraser:
        return Eraser(self.store)

    @cached_property
    def recording(self) -> AttemptQueue | None:
        return AttemptQueue(self.hub) if self.hub and self.settings.history else None

    @cached_property
    def groups(self) -> Groups:
        return Groups(self.store)

    @cached_property
    def announcer(self) -> Announcer:
        linger = min(self.settings.recovery_interval, 2)
        return Announcer(self.publisher, self.groups, self.schedule, linger)

    @cached_property
    def user_context(self) -> TaskContext:
        return TaskContext(self.celery_app)

    @property
    def flusher(self) -> PooledFlusher:
        """Only a worker's processes ask for it, since it starts threads."""
        with self._flusher_lock:
            self._flusher = self._flusher or PooledFlusher(self)
            return self._flusher

    @cached_property
    def schedule(self) -> Schedule:
        broker = self.celery_app.connection_for_write()
        queue = self.settings.queue or self.celery_app.conf.task_default_queue
        project = f"{broker.as_uri()} {broker.transport_options.get('global_keyprefix')} {queue}"
        return Schedule(self.store, f"{zlib.crc32(project.encode()):08x}")

    @cached_property
    def inspection(self) -> Inspection:
        return Inspection(self.store)

    def wake(self, wakeups: Sequence[Wakeup]) -> int:
        """Have flushes run for apps whose locks the caller took. Returns how many will."""
        if not self.celery_app.conf.task_always_eager:
            return self.announcer.publish(wakeups, self.routes.queue)
        for app_id, ticket in wakeups:
            self.celery_app.tasks[FLUSH_TASK].apply((app_id,), {"ticket": ticket})
        return len(wakeups)

    def sweep(self, *, stand_in: bool, in_a_worker: bool = False) -> int:
        """Announce each flush that is overdue or soon due, and has no message. Returns how many.

        In a worker, the hub's part goes on beside the task slots, and is not counted.
        """
        self.schedule.heartbeat(ran_for="stand_in" if stand_in else "beat")
        due = self.schedule.due_apps(self._lookahead)
        stored = list(filter(self.routes.hub_of, due))
        announced = self._announce([one for one in due if not self.routes.hub_of(one)])
        for app_id in self.schedule.apps_with_overdue_transactions():
            for append in self.prepared_events.mark_overdue(app_id):
                report_in_doubt(append)
        self.schedule.forget_idempotency_keys()
        if self.hub and in_a_worker and (threads := self.flusher.hub_threads):
            threads.sweep(stored)
        elif self.hub:
            announced += self.sweep_stored_endpoints(self.hub, stored)
            self.send_notices_here()
            for challenge in self.hub.take_challenges(MOST_CHALLENGES):
                challenge(lambda function: function())
        return announced

    def sweep_stored_endpoints(self, hub: Hub, due: Sequence[str]) -> int:
        """The part of recovery that needs the database."""
        announced = 0
        try:
            announced = self._announce(due)
        except DatabaseUnavailable as error:
            logger.warning("Customers' endpoints wait for a later recovery. %s", error)
        hub.run_maintenance()
        return announced

    def send_notices_here(self) -> None:
        """For a caller that does a worker's job in its own thread."""
        if self.hub and self.hub.has_notices:
            self.hub.send_notices(lambda function: function(), lambda: False)

    @property
    def _lookahead(self) -> float:
        return 0 if self.celery_app.conf.task_always_eager else self.settings.lookahead

    def _announce(self, app_ids: Sequence[str]) -> int:
        announced, deadline = 0, time.monotonic() + max(self.settings.recovery_interval, 5)
        for start in range(0, len(app_ids), _RECOVERY_PAGE):
            # Another project may use the same Redis and prefix, and only it can send its events.
            own = self.routes.with_endpoints(app_ids[start : start + _RECOVERY_PAGE])
            announced += self.wake(self.schedule.announce(own, self._lookahead))
            if self.publisher.cooldown.is_active or time.monotonic() > deadline:
                break
        return announced

    def close(self) -> None:
        """Hand over or finish the flushes in this process, then close idle connections."""
        with self._flusher_lock:
            flusher, self._flusher = self._flusher, None
        if flusher:
            flusher.close()
        for function in self.on_close:
            function()
        self.publisher.close()
        self.sender.close()
        if "store" in self.__dict__:
            self.store.link.close()


def existing_runtime(celery_app: Celery) -> Runtime | None:
    runtimes: dict[int, Runtime] | None = celery_app.__dict__.get(_ATTRIBUTE)
    return runtimes.get(os.getpid()) if runtimes else None


def runtime_for(celery_app: Celery) -> Runtime:
    """The app's runtime. A forked child gets its own, since threads and locks do not carry over."""
    if runtime := existing_runtime(celery_app):
        return runtime
    made = Runtime(celery_app)
    # Of several threads that get here at once, the first wins: a second pool would never be closed.
    runtimes: dict[int, Runtime] = celery_app.__dict__.setdefault(_ATTRIBUTE, {})
    return runtimes.setdefault(os.getpid(), made)


def forget_runtime(celery_app: Celery) -> None:
    """Close the app's runtime, so that the next use reads the settings again."""
    if runtime := existing_runtime(celery_app):
        runtime.close()
        celery_app.__dict__.pop(_ATTRIBUTE, None)
