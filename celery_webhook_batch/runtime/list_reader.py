"""Takes flushes from the due lists in Redis, for as long as a worker process holds a lease.

A lease comes only with a Celery message, and is never renewed. So Celery's routing,
`cancel_consumer` and autoscaling still decide which process does the work, and a process that gets
no messages makes no calls to Redis.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..buffer import DueLists, Wakeup
from ..buffer.due_lists import LEASE_SECONDS, Lease
from ..errors import WebhookBatchError
from . import stop_flag
from .dispatcher import Dispatcher

logger = logging.getLogger(__name__)

#: The seconds between two looks at a list. The flushes that gather meanwhile share their queries,
#: so a shorter time would send events sooner, but cost more CPU for each.
_POLL_SECONDS = 0.06


class _HeldLease(NamedTuple):
    lease: Lease
    #: The queue that the settings name for these flushes, or `None` for Celery's own routing.
    queue: str | None
    #: By `time.monotonic()`.
    ends_at: float


class ListReader:
    """Takes scheduled flushes from lists in Redis for one worker process.

    The process takes from a list only while it holds that list's lease, which a Celery message
    grants for a short time. The flushes are passed to `accept`.
    """

    def __init__(
        self,
        due_lists: DueLists,
        dispatcher: Dispatcher,
        accept: Callable[[Sequence[tuple[Wakeup, str]], str | None], bool],
    ) -> None:
        """Create a reader that passes flushes to `accept`.

        `accept` is called with a list of `(flush, owner)` pairs and the name of their Celery queue.
        It returns whether the process had room for all of them.
        """
        self._due_lists, self._dispatcher, self._accept = due_lists, dispatcher, accept
        self._held: dict[str, _HeldLease] = {}
        self._changed = threading.Condition()
        self._is_closed = False
        threading.Thread(target=self._poll, name="webhook-batch-lists", daemon=True).start()

    def begin_lease(self, list_name: str, queue: str | None, wakeup: Wakeup) -> None:
        """Handle a Celery flush message, which carries one flush and names a list of others.

        Pass the message's flush to `accept`, and begin to take flushes from the list `list_name`.
        """
        held = _HeldLease(Lease(list_name), queue, time.monotonic() + LEASE_SECONDS)
        with self._changed:
            self._held[list_name] = held
            self._take(held, [(wakeup, wakeup.app_id)])
            self._changed.notify()

    def close(self) -> None:
        """Give up all leases, so that other processes take the listed flushes."""
        with self._changed:
            self._is_closed = True
            for held in list(self._held.values()):
                self._take(held, [])
            self._changed.notify()

    def _poll(self) -> None:
        while not self._is_closed:
            with self._changed:
                self._changed.wait_for(lambda: self._held or self._is_closed)
            time.sleep(_POLL_SECONDS)
            with self._changed:
                for held in list(self._held.values()):
                    try:
                        self._take(held, [])
                    except Exception:
                        logger.exception("Some flushes wait for the recovery sweep.")

    def _take(
        self, held: _HeldLease, flushes: list[tuple[Wakeup, str]], has_room: bool = True
    ) -> None:
        """Take more flushes from the lease's list, and pass them to `accept` with `flushes`.

        The lease ends if its time is up, if the process is stopping, or if it has no room for more.
        """
        lease, queue, ends_at = held
        has_ended, next_flush = True, None
        try:
            listed, has_ended, next_flush = (
                self._due_lists.give_up(lease)
                if self._is_closed or stop_flag.is_stopping() or not has_room
                else self._due_lists.take(lease, is_last=time.monotonic() >= ends_at)
            )
            flushes = flushes + listed
        except WebhookBatchError as error:
            logger.warning("Could not take the flushes that are due. %s", error)
        if has_ended:
            del self._held[lease.name]
        if next_flush:
            self._dispatcher.publish([next_flush], queue, lease.name)
        if flushes and not self._accept(flushes, queue) and not has_ended:
            self._take(held, [], has_room=False)
