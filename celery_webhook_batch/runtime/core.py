"""Holds `Runtime`, which creates and connects the package's parts for a Celery app and process."""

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

from ..base.paging import pages
from ..buffer import (
    Appender,
    DatabaseTokens,
    DueLists,
    Eraser,
    Inspection,
    PreparedEvents,
    Schedule,
    ScriptRunner,
    Timeline,
    Wakeup,
    Window,
)
from ..config.loading import load_settings
from ..connection import broker_link, is_redis, url_link
from ..delivery.attempt_counter import AttemptCounter
from ..delivery.attempt_queue import AttemptQueue
from ..delivery.hub_protocol import Hub
from ..delivery.routes import Routes
from ..errors import ConfigurationError, DatabaseUnavailable
from ..http import Sender
from . import conf, hub_lookup, masking
from .celery_apps import sends_webhooks
from .dispatcher import Dispatcher
from .hub_threads import MOST_CHALLENGES
from .messages import FLUSH_TASK
from .pooled_flusher import PooledFlusher
from .publisher import Publisher
from .reporter import report_in_doubt
from .user_context import TaskContext

logger = logging.getLogger(__name__)

T = TypeVar("T")

_ATTRIBUTE = "webhook_batch_runtime"
_SWEEP_PAGE_SIZE = 500

masking.watch_django_settings()  # Django may have been imported after the package itself.


class Runtime:
    """The settings, connections and services that send webhooks for one Celery app in one process.

    Creating a runtime validates the settings, and opens no connection. Get one from `runtime_for`.
    """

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
        hub_lookup.hub_factory(self.settings)  # Raises if both Django and SQLAlchemy are set up.
        self.routes = Routes(self.settings, lambda: self.hub)
        self.sender = Sender(self.settings)
        self.publisher = Publisher(celery_app)
        self.on_close: list[Callable[[], None]] = []
        self._flusher: PooledFlusher | None = None
        self._flusher_lock = threading.Lock()
        self._shared: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

    def shared(self, make: Callable[["Runtime"], T]) -> T:
        """Return `make(self)`, which is created on first use and then cached for this runtime.

        Higher layers use this to attach parts that this module cannot import.
        """
        part: T | None = self._shared.get(make)
        if part is None:
            part = cast(T, self._shared.setdefault(make, make(self)))
        return part

    @property
    def hub(self) -> Hub | None:
        """The interface to stored endpoints and the event log, or `None` with no database."""
        make = hub_lookup.hub_factory(self.settings)
        return self.shared(make) if make else None

    @cached_property
    def scripts(self) -> ScriptRunner:
        """The runner for the Lua scripts that keep events in Redis.

        The first use checks the Redis settings, so tests that only capture events need none.
        """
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
        return Appender(self.scripts)

    @cached_property
    def prepared_events(self) -> PreparedEvents:
        return PreparedEvents(self.scripts)

    @cached_property
    def window(self) -> Window:
        return Window(self.scripts)

    @cached_property
    def database_tokens(self) -> DatabaseTokens:
        return DatabaseTokens(self.scripts)

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.scripts)

    @cached_property
    def eraser(self) -> Eraser:
        return Eraser(self.scripts)

    @cached_property
    def attempt_queue(self) -> AttemptQueue | None:
        """The queue of attempts for the history, or `None` if no history is kept."""
        return AttemptQueue(self.hub) if self.hub and self.settings.history else None

    @cached_property
    def attempt_counter(self) -> AttemptCounter | None:
        """The counter of attempts for the tenants' usage, or `None` if there is no database."""
        return AttemptCounter(self.hub) if self.hub else None

    @cached_property
    def due_lists(self) -> DueLists:
        return DueLists(self.scripts)

    @cached_property
    def dispatcher(self) -> Dispatcher:
        linger = min(self.settings.recovery_interval, 2)
        return Dispatcher(self.celery_app, self.publisher, self.due_lists, self.schedule, linger)

    @cached_property
    def user_context(self) -> TaskContext:
        return TaskContext(self.celery_app)

    @property
    def flusher(self) -> PooledFlusher:
        """The pool that runs this process's flushes. It starts threads, so only workers use it."""
        with self._flusher_lock:
            self._flusher = self._flusher or PooledFlusher(self)
            return self._flusher

    @cached_property
    def schedule(self) -> Schedule:
        broker = self.celery_app.connection_for_write()
        queue = self.settings.queue or self.celery_app.conf.task_default_queue
        project = f"{broker.as_uri()} {broker.transport_options.get('global_keyprefix')} {queue}"
        return Schedule(self.scripts, f"{zlib.crc32(project.encode()):08x}")

    @cached_property
    def inspection(self) -> Inspection:
        return Inspection(self.scripts)

    def dispatch_flushes(self, wakeups: Sequence[Wakeup]) -> int:
        """Ask workers, through the broker, to run these flushes. Return how many were published.

        The caller must have taken each endpoint's debounce lock in Redis, which prevents duplicate
        messages. In Celery's eager mode the flushes run at once.
        """
        if not self.celery_app.conf.task_always_eager:
            return self.dispatcher.dispatch(wakeups, self.routes.queue)
        for app_id, ticket in wakeups:
            self.celery_app.tasks[FLUSH_TASK].apply((app_id,), {"ticket": ticket})
        return len(wakeups)

    def queue_signal(self, send: Callable[[], object], app_id: str) -> None:
        """Queue `send`, a function that sends a signal about an endpoint, and return at once.

        A worker calls `send` on a background thread that runs the application's code. Outside a
        worker, as in Celery's eager mode, `send` is called before this method returns.
        """
        if flusher := self._flusher:
            flusher.queue_signal(send, app_id)
        else:
            send()

    def sweep(self, *, stand_in: bool, in_a_worker: bool = False) -> int:
        """Run the recovery sweep, which schedules the flushes that no Celery message will start.

        The sweep covers flushes that are due now or soon. Return how many it scheduled. With
        `in_a_worker`, a background thread handles the stored endpoints and the database
        maintenance, and the flushes that it schedules are not counted. `stand_in` says that a
        worker requested this run because Celery beat failed to.
        """
        self.schedule.heartbeat(ran_for="stand_in" if stand_in else "beat")
        due = self.schedule.due_apps(self._lookahead)
        stored = list(filter(self.routes.hub_of, due))
        scheduled = self._schedule_flushes(
            [app_id for app_id in due if not self.routes.hub_of(app_id)]
        )
        for app_id in self.schedule.apps_with_overdue_transactions():
            for append in self.prepared_events.mark_overdue(app_id):
                report_in_doubt(append, self.routes.hub_of(app_id))
        self.schedule.forget_idempotency_keys()
        if self.hub and in_a_worker and (threads := self.flusher.hub_threads):
            threads.sweep(stored)
        elif self.hub:
            scheduled += self.sweep_stored_endpoints(self.hub, stored)
            self.send_notices_inline()
            for challenge in self.hub.take_challenges(MOST_CHALLENGES):
                challenge(lambda function: function())
        return scheduled

    def sweep_stored_endpoints(self, hub: Hub, due: Sequence[str]) -> int:
        """Schedule flushes for the stored endpoints in `due`, then run the database's maintenance.

        This is the part of the recovery sweep that needs the database. Return how many flushes were
        scheduled.
        """
        scheduled = 0
        try:
            scheduled = self._schedule_flushes(due)
        except DatabaseUnavailable as error:
            logger.warning("Stored endpoints wait for a later recovery sweep. %s", error)
        hub.run_maintenance()
        return scheduled

    def send_notices_inline(self) -> None:
        """Send any due emails to customers from the calling thread, for use outside a worker."""
        if self.hub and self.hub.has_notices:
            self.hub.send_notices(lambda function: function(), lambda: False)

    @property
    def _lookahead(self) -> float:
        return 0 if self.celery_app.conf.task_always_eager else self.settings.lookahead

    def _schedule_flushes(self, app_ids: Sequence[str]) -> int:
        """Schedule the flushes that these endpoints need, and return how many were scheduled.

        Stop early if the broker is failing or the time runs out. The next sweep finds the rest.
        """
        scheduled, deadline = 0, time.monotonic() + max(self.settings.recovery_interval, 5)
        for page in pages(app_ids, _SWEEP_PAGE_SIZE):
            # Another application may share the Redis and the prefix, and only it can send its own
            # events.
            known_ids = self.routes.known_app_ids(page)
            scheduled += self.dispatch_flushes(self.schedule.announce(known_ids, self._lookahead))
            if self.publisher.cooldown.is_active or time.monotonic() > deadline:
                break
        return scheduled

    def close(self) -> None:
        """Finish this process's flushes or pass them to other workers, then close connections."""
        with self._flusher_lock:
            flusher, self._flusher = self._flusher, None
        if flusher:
            flusher.close()
        for function in self.on_close:
            function()
        self.publisher.close()
        self.sender.close()
        if "scripts" in self.__dict__:
            self.scripts.link.close()


def existing_runtime(celery_app: Celery) -> Runtime | None:
    """Return the Celery app's runtime in this process, or `None` if none has been created."""
    runtimes: dict[int, Runtime] | None = celery_app.__dict__.get(_ATTRIBUTE)
    return runtimes.get(os.getpid()) if runtimes else None


def runtime_for(celery_app: Celery) -> Runtime:
    """Return the Celery app's runtime in this process, and create it on first use.

    A forked child gets its own runtime, since threads and locks do not survive a fork.
    """
    if runtime := existing_runtime(celery_app):
        return runtime
    new_runtime = Runtime(celery_app)
    # Of several threads that get here at once, the first wins: a second pool would never be closed.
    runtimes: dict[int, Runtime] = celery_app.__dict__.setdefault(_ATTRIBUTE, {})
    return runtimes.setdefault(os.getpid(), new_runtime)


def forget_runtime(celery_app: Celery) -> None:
    """Close and discard the Celery app's runtime, so that the next use reads the settings again."""
    if runtime := existing_runtime(celery_app):
        runtime.close()
        celery_app.__dict__.pop(_ATTRIBUTE, None)
