"""Where kombu's Redis transport keeps things."""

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

#: Generous: a delete is most needed when Redis is struggling.
_TIMEOUT = 30
_HELD_PAGE_BYTES = 2**20


class TaskList(NamedTuple):
    """One of a queue's lists: it has one for each priority step."""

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
        return self._prefix + name

    def call(self, *command: bytes | str | int) -> Any:
        return self._checked(lambda: self._link.execute([command], repeatable=True))

    def run(self, script: Script, keys: Command, *arguments: bytes | str | int) -> Any:
        return self._checked(lambda: script.run(self._link, [(len(keys), *keys, *arguments)]))

    @staticmethod
    def _checked(send: Any) -> Any:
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
        """The lists of these queues, or of all task queues, that hold anything, with lengths."""
        found: dict[TaskList, int] = {}
        for queue in sorted(self.task_queues()) if queues is None else queues:
            for step in self._option("priority_steps"):
                name = self._list_name(queue, step)
                if self.is_list(name) and name not in (one.name for one in found):
                    found[TaskList(queue, name)] = self.call("LLEN", self.key(name))
        return found

    def list_for(self, task: QueuedTask) -> TaskList:
        """Where kombu would put it."""
        try:
            priority = min(max(int(str(task.priority)), Channel.min_priority), Channel.max_priority)
        except ValueError:
            priority = Channel.default_priority
        steps = self._option("priority_steps")
        return TaskList(task.queue, self._list_name(task.queue, steps[bisect(steps, priority) - 1]))

    def _list_name(self, queue: str, step: int) -> str:
        return f"{queue}{self._sep}{step}" if step else queue

    def bind(self, queue: str) -> None:
        """As Celery would on first use, so that a search of all queues finds it."""
        if queue not in self.task_queues():
            key = self.key(Channel.keyprefix_queue % queue)
            self.call("SADD", key, self._sep.join([queue, "", queue]))

    def known_workers(self) -> set[str]:
        """Those that have listened for commands. One that was killed stays among them."""
        mailbox = f"{self.celery_app.conf.control_exchange}.pidbox"
        members = self.call("SMEMBERS", self.key(Channel.keyprefix_queue % mailbox))
        return {self._split(one.decode())[2].removesuffix(f".{mailbox}") for one in members}

    def is_list(self, name: str) -> bool:
        """False for a key that does not exist; an error for one of another type."""
        kind: str = self.call("TYPE", self.key(name)).decode()
        if kind not in ("list", "none"):
            raise FastDeleteError(f"The key {self.key(name)!r} is a {kind}, so it is not a queue.")
        return kind == "list"

    def task_queues(self) -> set[str]:
        """From Celery's settings, its routes and the bindings in Redis: none has them all."""
        conf = self.celery_app.conf
        queues = {
            conf.task_default_queue,
            *self.celery_app.amqp.queues,
            *_routed_queues(conf.task_routes),
        }
        return queues | {binding.queue for binding in self._bindings}

    def held(self) -> Iterator[tuple[list[str], bytes]]:
        """The messages that workers have taken and not acknowledged, and their likely queues."""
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
        """By when workers took them."""
        key, times = self.key(self._option("unacked_index_key")), []
        for start in range(0, len(held), 1000):
            times += self.call(
                "ZMSCORE", key, *(one.delivery_tag for one in held[start : start + 1000])
            )
        pairs = sorted(zip(times, held, strict=True), key=lambda pair: -float(pair[0] or 0))
        return [task for _, task in pairs]

    def is_held(self, task: QueuedTask) -> bool:
        return bool(self.call("HEXISTS", self.key(self._option("unacked_key")), task.delivery_tag))

    def remove_held(
        self, tasks: Sequence[QueuedTask], target: str = "", new: Sequence[bytes] = ()
    ) -> list[bool]:
        """For each, whether this call removed it. Its `new` bytes then go first in `target`."""
        names = [self._option("unacked_key"), self._option("unacked_index_key")]
        names += [f"fast-delete.receipt.{os.urandom(8).hex()}", *filter(None, [target])]
        tags = [task.delivery_tag for task in tasks]
        answer = self.run(_REMOVE_HELD, tuple(map(self.key, names)), len(tags), *tags, *new)
        return [digit == "1" for digit in answer.decode()]

    def _option(self, name: str) -> Any:
        value = self._options.get(name)
        return getattr(Channel, name) if value is None else value

    def _destinations(self, exchange: str, routing_key: str) -> list[str]:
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
                            bindings.append(_Binding(exchange, *self._split(member.decode())))
            if cursor == b"0":
                return bindings

    def _split(self, member: str) -> tuple[str, str, str]:
        # Names may hold a custom separator. Only topic exchanges have a pattern between two.
        routing_key, found, queue = member.partition(self._sep * 2)
        if found:
            return routing_key, "", queue
        routing_key, pattern, queue = member.split(self._sep, 2)
        return routing_key, pattern, queue


def _routed_queues(routes: Any) -> Iterator[str]:
    """The queues named anywhere in `task_routes`, whichever of its forms it has."""
    for router in routes if isinstance(routes, list | tuple) else [routes]:
        pairs = router.items() if isinstance(router, Mapping) else router
        for _, route in pairs if isinstance(router, Mapping | list | tuple) else ():
            queue = route.get("queue") if isinstance(route, Mapping) else route
            if isinstance(name := getattr(queue, "name", queue), str):
                yield name
