"""Runs Redis commands within a few seconds, and never repeats one unless told that it may.

redis-py's clients repeat a command after a lost reply and do not say so, hence this layer.
"""

import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import hiredis
import redis
from redis import exceptions

from ..errors import BufferUnavailable
from .replication import Replicas, Replication

Command = tuple[bytes | str | int, ...]

TIMEOUT = 2.0
IS_A_CLUSTER = (
    "this server is a node of a Redis Cluster, "
    "so webhook_batch_redis_url must start with redis+cluster:// or rediss+cluster://"
)
_DEMOTED = re.compile(r"\b(READONLY|MASTERDOWN|UNBLOCKED) |MASTER is down|used with replica")
_SLICE = 2**20
_MOST_IDLE = 64
_pack: Callable[[Any], bytes] = hiredis.pack_command
FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError)


def _slices(request: bytes) -> list[bytes]:
    return [request[at : at + _SLICE] for at in range(0, len(request), _SLICE)]


def _as_reply(error: exceptions.ResponseError) -> Exception:
    # Redis 6.2 wraps a script's error in one of its own.
    if isinstance(error, exceptions.ReadOnlyError) or _DEMOTED.search(str(error)):
        raise error  # A failover: only a new connection finds the new primary.
    if isinstance(error, exceptions.AskError) or "CROSSSLOT" in str(error):
        return exceptions.ResponseError(IS_A_CLUSTER)
    return error


class Broken(Exception):
    def __init__(self, cause: Exception, *, sent: bool, worth_repeating: bool) -> None:
        self.cause, self.sent, self.worth_repeating = cause, sent, worth_repeating


class Link(ABC):
    #: Whether keys are spread over several servers.
    sharded = False
    #: Grows each time a connection breaks under a command, which may then still arrive late.
    breaks = 0
    #: How many must confirm a `replicated` write.
    replicas: Replicas = 0

    def execute(
        self, commands: Sequence[Command], *, repeatable: bool, replicated: bool = False
    ) -> list[Any]:
        """Send `commands` together. Redis's refusal of one is returned in place of its reply."""
        sent = False
        while True:
            try:
                return self._send(commands, self.replicas if replicated else 0)
            except Broken as broken:
                self.breaks += 1
                sent = sent or broken.sent
                if not (repeatable and broken.worth_repeating):
                    reason = str(broken.cause).rstrip(".")
                    raise BufferUnavailable(f"Redis is unavailable: {reason}.", sent) from None
                repeatable = False

    @abstractmethod
    def _send(self, commands: Sequence[Command], replicas: Replicas) -> list[Any]: ...

    @abstractmethod
    def servers(self) -> list[redis.Redis]:
        """An ordinary client for each primary."""

    @abstractmethod
    def close(self) -> None:
        """Close idle connections. The link stays usable."""


class ServerLink(Link):
    """One server."""

    def __init__(self, pool: redis.ConnectionPool) -> None:
        self._pool = pool
        # redis-py's own pools cost 7 to 9 µs for each use, a seventh of an append.
        self._idle: list[Any] = []
        self._pid = os.getpid()
        self._replication = Replication()

    def _take_idle(self) -> Any:
        if self._pid != os.getpid():  # The parent of this forked process still uses them.
            self._idle, self._pid = [], os.getpid()
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _send(self, commands: Sequence[Command], replicas: Replicas) -> list[Any]:
        connection = self._take_idle()
        reused = connection is not None
        if connection is None:
            connection = self._connect()
        try:
            if question := self._replication.question(replicas):
                *replies, answer = self._exchange(connection, (*commands, question))
                self._replication.check(
                    replicas, question, answer, lambda one: self._exchange(connection, [one])[0]
                )
            else:
                replies = self._exchange(connection, commands)
        except BaseException as error:
            connection.disconnect()
            if not isinstance(error, FAILURES):
                raise
            self.close()  # Whatever ended this connection has probably ended the others.
            again = reused or not isinstance(error, exceptions.TimeoutError)
            sent = not isinstance(error, exceptions.BusyLoadingError)
            raise Broken(error, sent=sent, worth_repeating=again) from None
        if self._is_current(connection) and len(self._idle) < _MOST_IDLE:
            self._idle.append(connection)
        else:
            connection.disconnect()
        return replies

    def _exchange(self, connection: Any, commands: Sequence[Command]) -> list[Any]:
        request = b"".join(map(_pack, commands))
        # In slices, since the timeout is for each write.
        slices = [request] if len(request) <= _SLICE else _slices(request)
        connection.send_packed_command(slices, check_health=False)
        replies = []
        for _ in commands:
            try:
                replies.append(connection.read_response())
            except exceptions.ResponseError as error:
                replies.append(_as_reply(error))
        return replies

    def _is_current(self, connection: Any) -> bool:
        """Whether it still leads to the primary."""
        return True

    def _connect(self) -> Any:
        connection: Any = self._pool.connection_class(**self._pool.connection_kwargs)
        try:
            connection.connect()
        except FAILURES as error:
            connection.disconnect()
            cause = Exception(IS_A_CLUSTER) if "in cluster mode" in str(error) else error
            raise Broken(cause, sent=False, worth_repeating=False) from None
        return connection

    def servers(self) -> list[redis.Redis]:
        return [redis.Redis(connection_pool=self._pool)]

    def close(self) -> None:
        while (connection := self._take_idle()) is not None:
            connection.disconnect()


class SentinelLink(ServerLink):
    """Rechecks who is primary each second: a replaced one takes writes, and then drops them."""

    def __init__(self, pool: redis.ConnectionPool) -> None:
        super().__init__(pool)
        self._address: object = None
        self._ask_at = 0.0
        self._replication = Replication(self._is_being_replaced)

    def _send(self, commands: Sequence[Command], replicas: Replicas) -> list[Any]:
        if (start := time.monotonic()) >= self._ask_at:
            self._ask_at = start + 1
            with suppress(*FAILURES):
                address = self._pool.get_master_address()  # type: ignore[attr-defined]
                if address != self._address:
                    self._address = address
                    self._replication = Replication(self._is_being_replaced)
                    self.close()
            # A sentinel that hangs must not slow many calls.
            self._ask_at = start + max(1, 30 * (time.monotonic() - start))
        return super()._send(commands, replicas)

    def _is_being_replaced(self) -> bool:
        """Only the sentinel that leads a failover knows of it at first, so ask them all."""
        pool: Any = self._pool
        views = []
        for sentinel in pool.sentinel_manager.sentinels:
            with suppress(*FAILURES):
                views.append(sentinel.sentinel_master(pool.service_name))
        newest = max(views, key=lambda view: view["config-epoch"], default=None)
        if newest and self._address not in (None, (newest["ip"], newest["port"])):
            self._ask_at = 0.0
            return True
        return any("failover_in_progress" in view["flags"] for view in views)

    def _is_current(self, connection: Any) -> bool:
        return self._address in (None, (connection.host, connection.port))
