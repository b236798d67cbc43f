"""Passes scheduled flushes on to the workers, with as few Celery messages as possible."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

from celery import Celery

from ..buffer import DueLists, Schedule, Wakeup
from ..errors import WebhookBatchError
from .messages import FLUSH_TASK
from .publisher import Publisher


class Dispatcher:
    """Adds flushes to their Celery queue's due list in Redis, and wakes a worker if necessary."""

    def __init__(
        self,
        celery_app: Celery,
        publisher: Publisher,
        due_lists: DueLists,
        schedule: Schedule,
        linger: float,
    ) -> None:
        """Create a dispatcher.

        If a flush's Celery message cannot be published, the endpoint's debounce lock is kept for
        `linger` more seconds. That keeps every new event from trying the broker again.
        """
        self._celery_app, self._publisher = celery_app, publisher
        self._due_lists, self._schedule, self._linger = due_lists, schedule, linger

    def dispatch(
        self,
        wakeups: Sequence[Wakeup],
        queue_of: Callable[[str], str | None],
        *,
        is_busy: bool = False,
    ) -> int:
        """Pass these flushes on to the workers, and return for how many that succeeded.

        If it fails for a flush, the recovery sweep schedules that flush again. `queue_of` returns
        the Celery queue that the settings name for an app id. `is_busy` says that the flushes have
        much to send, so that they should be spread over the worker processes.
        """
        by_destination = defaultdict(list)
        for wakeup in wakeups:
            queue = queue_of(wakeup.app_id)
            by_destination[queue, self._list_name(wakeup.app_id, queue)].append(wakeup)
        dispatched = 0
        for (queue, list_name), flushes in by_destination.items():
            try:
                to_publish = self._due_lists.add(list_name, flushes, is_busy=is_busy)
            except WebhookBatchError:  # A full Redis refuses the list, but its backlogs must drain.
                to_publish = flushes
            if self.publish(to_publish, queue, list_name, flushes):
                dispatched += len(flushes)
        return dispatched

    def publish(
        self,
        wakeups: Sequence[Wakeup],
        queue: str | None,
        list_name: str,
        waiting_for_them: Sequence[Wakeup] = (),
    ) -> bool:
        """Publish a Celery message for each flush, and return whether that worked.

        `waiting_for_them` are flushes in the Redis list `list_name` that rely on these messages to
        wake a worker. After a failure, the recovery sweep soon schedules both sets of flushes
        again.
        """
        if all(self._publisher.publish(wakeup, queue, list_name) for wakeup in wakeups):
            return True
        with suppress(WebhookBatchError):
            self._due_lists.forget_message(list_name)
            # Keep the locks for a moment, or every new event would try the broker again.
            app_ids = {app_id for app_id, _ in (*wakeups, *waiting_for_them)}
            self._schedule.clear_locks(list(app_ids), after=self._linger)
        return False

    def _list_name(self, app_id: str, queue: str | None) -> str:
        """Return the name of the Redis list in which the endpoint's flushes wait for a worker.

        Each Celery queue has its own list. If `queue` is not given, Celery's `task_routes` decide
        which list is used. So a worker never takes a flush that was routed to a queue which it does
        not consume.
        """
        destination: list[object] = [queue]
        if not queue and self._celery_app.conf.task_routes:
            task = self._celery_app.tasks[FLUSH_TASK]
            # If the application's router raises, it does so again when the message is published,
            # which logs the error.
            with suppress(Exception):
                route = self._celery_app.amqp.router.route({}, FLUSH_TASK, (app_id,), {}, task)
                parts = map(route.get, ("queue", "exchange", "routing_key"))
                destination += [getattr(part, "name", part) for part in parts]
        return f"{self._schedule.project}.{zlib.crc32(repr(destination).encode()):08x}"
