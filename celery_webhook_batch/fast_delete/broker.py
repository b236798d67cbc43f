"""Reads and changes the Redis keys in which kombu, Celery's messaging library, keeps tasks.

A queue is one Redis list for each priority step. A message that a worker has fetched and not yet
acknowledged is *held*: it is in no list, but in kombu's hash of unacknowledged messages.
"""

import json
import os
import re
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from celery import Celery
from kombu.transport.redis import Channel
from redis.exceptions import OutOfMemoryError

from ..connection import Command, Script, broker_link, is_redis
from ..errors import BufferUnavailable, FastDeleteError
from .message import QueuedTask

#: Seconds to wait for Redis. It is long, since a delete is most needed when Redis is struggling.
_TIMEOUT = 30
_HELD_PAGE_BYTES = 2**20


class TaskList(NamedTuple):
    """A Redis list that holds a queue's tasks. A queue has one list for each priority step."""

    queue: str
    name: str


class _Binding(NamedTuple):
    exchange: str
    routing_key: str
    pattern: str
    queue: str


def script(name: str, *, repeatable: bool = True) -> Script:
    return Script("celery_webhook_batch.fast_delete", name, repeatable=repeatable)


_REMOVE_HELD = script("remove_held")


class Broker:
    """A connection to a Celery app's Redis broker that knows how kombu lays out its keys."""

    def __init__(self, celery_app: Celery) -> None:
        self.celery_app = celery_app
        connection = celery_app.connection_for_write()
        if not is_redis(connection):
            raise FastDeleteError(
                f"Fast delete works only on a Redis broker; this one is {connection.transport_cls}."
            )
        self._options = connection.transport_options
        self._link = broker_link(connection, _TIMEOUT)
        self._prefix: str = self._options.get("global_keyprefix") or ""
        self._sep: str = self._option("sep")

    def close(self) -> None:
        self._link.close()

    def key(self, name: str) -> str:
        """Return the Redis key for a name, with the broker's `global_keyprefix` in front."""
        return self._prefix + name

    def call(self, *command: bytes | str | int) -> Any:
        """Run a Redis command that is safe to repeat, and return its reply."""
        return self._checked_reply(lambda: self._link.execute([command], repeatable=True))

    def run(self, script: Script, keys: Command, *arguments: bytes | str | int) -> Any:
        """Run a Lua script, and return its reply."""
        return self._checked_reply(lambda: script.run(self._link, [(len(keys), *keys, *arguments)]))

    @staticmethod
    def _checked_reply(send: Any) -> Any:
        """Call `send`, which runs one Redis command, and return that command's reply.

        `send` returns a list of one reply. Any Redis failure is raised as a `FastDeleteError`.
        """
        try:
            [reply] = send()
        except BufferUnavailable as error:
            raise FastDeleteError(str(error)) from error
        if isinstance(reply, OutOfMemoryError):
            raise FastDeleteError("Redis is at maxmemory, and has no room for this.")
        if isinstance(reply, Exception):
            raise FastDeleteError(f"Redis refused: {str(reply).rstrip('.')}.")
        return reply

    def lists(self, queues: list[str] | None) -> dict[TaskList, int]:
        """Return the length of each non-empty Redis list of the queues. `None` means all queues."""
        lengths: dict[TaskList, int] = {}
        for queue in sorted(self.task_queues()) if queues is None else queues:
            for step in self._option("priority_steps"):
                name = self._list_name(queue, step)
                if self.is_list(name) and name not in (task_list.name for task_list in lengths):
                    lengths[TaskList(queue, name)] = self.call("LLEN", self.key(name))
        return lengths

    def list_for(self, task: QueuedTask) -> TaskList:
        """Return the Redis list in which kombu would put a task, given its queue and priority."""
        try:
            priority = min(max(int(str(task.priority)), Channel.min_priority), Channel.max_priority)
        except ValueError:
            priority = Channel.default_priority
        steps = self._option("priority_steps")
        return TaskList(task.queue, self._list_name(task.queue, steps[bisect(steps, priority) - 1]))

    def _list_name(self, queue: str, step: int) -> str:
        return f"{queue}{self._sep}{step}" if step else queue

    def bind(self, queue: str) -> None:
        """Record a new queue's binding in Redis, as Celery would on first use.

        Without a binding, a later search of all queues would not find the queue.
        """
        if queue not in self.task_queues():
            key = self.key(Channel.keyprefix_queue % queue)
            self.call("SADD", key, self._sep.join([queue, "", queue]))

    def known_workers(self) -> set[str]:
        """Return the names of the workers that have registered in Redis for control commands.

        A worker that was killed stays registered.
        """
        mailbox = f"{self.celery_app.conf.control_exchange}.pidbox"
        members = self.call("SMEMBERS", self.key(Channel.keyprefix_queue % mailbox))
        return {
            self._split_binding(member.decode())[2].removesuffix(f".{mailbox}")
            for member in members
        }

    def is_list(self, name: str) -> bool:
        """Return whether the key exists as a Redis list. Raise if it exists with another type."""
        kind: str = self.call("TYPE", self.key(name)).decode()
        if kind not in ("list", "none"):
            raise FastDeleteError(f"The key {self.key(name)!r} is a {kind}, so it is not a queue.")
        return kind == "list"

    def task_queues(self) -> set[str]:
        """Return the names of all task queues.

        They come from Celery's settings, its routes and the bindings in Redis, since no one source
        has them all.
        """
        conf = self.celery_app.conf
        queues = {
            conf.task_default_queue,
            *self.celery_app.amqp.queues,
            *_routed_queues(conf.task_routes),
        }
        return queues | {binding.queue for binding in self._bindings}

    def held(self) -> Iterator[tuple[list[str], bytes]]:
        """Yield each message that a worker has fetched and not acknowledged.

        Each item is (the queues that the message probably came from, the message's bytes).
        """
        cursor, count = b"0", 4
        while True:
            key = self.key(self._option("unacked_key"))
            cursor, flat = self.call("HSCAN", key, cursor, "COUNT", count)
            for value in flat[1::2]:
                try:
                    message, exchange, routing_key = json.loads(value)
                except (ValueError, TypeError):
                    continue
                yield self._destinations(exchange, routing_key), json.dumps(message).encode()
            if cursor == b"0":
                return
            largest = max(map(len, flat), default=1)
            count = max(1, min(2 * count, 500, _HELD_PAGE_BYTES // largest))

    def newest_first(self, held: Sequence[QueuedTask]) -> list[QueuedTask]:
        """Sort tasks that workers hold by the time at which they were fetched, latest first."""
        key, times = self.key(self._option("unacked_index_key")), []
        for start in range(0, len(held), 1000):
            times += self.call(
                "ZMSCORE", key, *(task.delivery_tag for task in held[start : start + 1000])
            )
        pairs = sorted(zip(times, held, strict=True), key=lambda pair: -float(pair[0] or 0))
        return [task for _, task in pairs]

    def is_held(self, task: QueuedTask) -> bool:
        """Return whether a worker has fetched the task and not yet acknowledged it."""
        return bool(self.call("HEXISTS", self.key(self._option("unacked_key")), task.delivery_tag))

    def remove_held(
        self, tasks: Sequence[QueuedTask], target: str = "", replacements: Sequence[bytes] = ()
    ) -> list[bool]:
        """Remove tasks from kombu's unacknowledged messages, so that none is delivered again.

        Return, for each task, whether this call removed it. To move the tasks, give a Redis list as
        `target`, and one new message for each task as `replacements`. The new message of each
        removed task is pushed to `target`, where workers will fetch it next.
        """
        names = [self._option("unacked_key"), self._option("unacked_index_key")]
        names += [f"fast-delete.receipt.{os.urandom(8).hex()}", *filter(None, [target])]
        tags = [task.delivery_tag for task in tasks]
        answer = self.run(
            _REMOVE_HELD, tuple(map(self.key, names)), len(tags), *tags, *replacements
        )
        return [digit == "1" for digit in answer.decode()]

    def _option(self, name: str) -> Any:
        """Return a transport option of the broker, or kombu's default for it."""
        value = self._options.get(name)
        return getattr(Channel, name) if value is None else value

    def _destinations(self, exchange: str, routing_key: str) -> list[str]:
        """Return the queues that an exchange and a routing key lead to.

        If no binding matches, the routing key is taken for the queue's name.
        """
        bound = [
            binding.queue
            for binding in (self._bindings if exchange else ())
            if binding.exchange == exchange
            and (
                binding.routing_key == routing_key
                or (binding.pattern and re.match(binding.pattern, routing_key))
            )
        ]
        return bound or [routing_key]

    @cached_property
    def _bindings(self) -> list[_Binding]:
        """Read the bindings of task queues from Redis, without those for control and events."""
        conf, stem = self.celery_app.conf, self.key(Channel.keyprefix_queue % "")
        not_tasks = (f"{conf.control_exchange}.pidbox", f"reply.{conf.control_exchange}.pidbox")
        pattern = re.sub(r"([\\*?\[\]])", r"\\\1", stem) + "*"
        bindings, cursor = [], b"0"
        while True:
            cursor, keys = self.call("SCAN", cursor, "MATCH", pattern, "COUNT", 1000, "TYPE", "set")
            for key in keys:
                exchange = key.decode(errors="replace").removeprefix(stem)
                if exchange not in (*not_tasks, conf.event_exchange):
                    for member in self.call("SMEMBERS", key):
                        with suppress(ValueError):
                            bindings.append(
                                _Binding(exchange, *self._split_binding(member.decode()))
                            )
            if cursor == b"0":
                return bindings

    def _split_binding(self, member: str) -> tuple[str, str, str]:
        """Split a binding, as kombu stores it, into (routing key, pattern, queue)."""
        # A name may itself contain a custom separator. The pattern is empty except for topic
        # exchanges, so look for a double separator first.
        routing_key, separator, queue = member.partition(self._sep * 2)
        if separator:
            return routing_key, "", queue
        routing_key, pattern, queue = member.split(self._sep, 2)
        return routing_key, pattern, queue


def _routed_queues(routes: Any) -> Iterator[str]:
    """Yield the queue names in Celery's `task_routes` setting, whichever form it has."""
    for router in routes if isinstance(routes, list | tuple) else [routes]:
        pairs = router.items() if isinstance(router, Mapping) else router
        for _, route in pairs if isinstance(router, Mapping | list | tuple) else ():
            queue = route.get("queue") if isinstance(route, Mapping) else route
            if isinstance(name := getattr(queue, "name", queue), str):
                yield name
