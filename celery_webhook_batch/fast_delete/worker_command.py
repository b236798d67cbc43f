"""The control command that makes a worker drop tasks that it holds, without acknowledging them.

Celery's own `revoke` keeps such a task until its ETA, and then discards about 20 a second. This is
the only module that reaches into the worker's timer, its rate limits and the private queue of its
semaphore.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

COMMAND = "fast_delete_drop"


def register() -> None:
    """Register the Celery control command that makes a worker forget tasks it has fetched."""
    from celery.worker.control import control_command

    control_command(name=COMMAND, visible=False)(_drop)


def _drop(panel: Any, tags: list[str], **_: object) -> dict[str, list[str]]:
    """Make this worker forget the fetched tasks that have these delivery tags.

    A task that was already handed to the worker's execution pool cannot be forgotten. The result
    lists the tags of those tasks under "started", and the tags of the forgotten tasks under
    "dropped".
    """
    from celery.worker import state
    from celery.worker.request import Request
    from kombu.transport.virtual import QoS

    def is_wanted(request: object) -> bool:
        return isinstance(request, Request) and request.message.delivery_tag in wanted

    consumer, wanted, requests = panel.consumer, set(tags), []
    for waiting in list(consumer.timer.schedule.queue) if tags else ():
        entry = waiting.entry
        if entry.args and is_wanted(entry.args[0]) and not entry.canceled:
            requests.append(entry.args[0])
            entry.fun, entry.args = bool, ()  # Not every pool's timer heeds `cancel`.
            consumer.qos.decrement_eventually()
    for bucket in filter(None, list(consumer.task_buckets.values())):
        requests += _take_from(bucket.contents, lambda item: item[0], is_wanted)
    if waiting_for_pool := getattr(consumer.controller.semaphore, "_waiting", None):
        requests += _take_from(waiting_for_pool, lambda item: next(iter(item[1]), None), is_wanted)
    for request in requests:
        state.task_ready(request)
        # Call the base class, which only forgets the message in memory. kombu's Redis subclass
        # would also delete the message from Redis.
        QoS.ack(request.message.channel.qos, request.message.delivery_tag)
    in_the_pool = filter(is_wanted, [*state.reserved_requests, *state.active_requests])
    return {
        "dropped": [request.message.delivery_tag for request in requests],
        "started": [request.message.delivery_tag for request in in_the_pool],
    }


def _take_from(
    queue: deque[Any], request_of: Callable[[Any], Any], is_wanted: Callable[[Any], bool]
) -> list[Any]:
    """Remove from `queue` each item whose Celery task request passes `is_wanted`.

    `request_of` returns an item's request. Return the requests of the removed items.
    """
    taken = []
    for _ in range(len(queue)):
        item = queue.popleft()
        if is_wanted(request_of(item)):
            taken.append(request_of(item))
        else:
            queue.append(item)
    return taken
