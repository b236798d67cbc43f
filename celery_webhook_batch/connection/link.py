"""Runs Redis commands with a short timeout, and repeats one only if the caller allows that.

This layer exists because redis-py's clients silently repeat a command after a lost reply.
"""

import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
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
#: Matches the errors of a server that is no longer the primary.
_DEMOTED = re.compile(r"\b(READONLY|MASTERDOWN|UNBLOCKED) |MASTER is down|used with replica")
_SLICE_BYTES = 2**20
_MAX_IDLE_CONNECTIONS = 64
#: The exceptions that redis-py raises when Redis cannot be used.
FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError)


def _pack(command: Command) -> bytes:
    """Encode a command in Redis's protocol.

    Numbers are turned into text first. If hiredis converts a number while a signal handler raises,
    as for Ctrl-C or a task's soft time limit, the process ends with a segmentation fault.
    """
    parts: Any = tuple([part if isinstance(part, bytes) else str(part) for part in command])
    return bytes(hiredis.pack_command(parts))


def _slices(request: bytes) -> list[bytes]:
    return [request[at : at + _SLICE_BYTES] for at in range(0, len(request), _SLICE_BYTES)]


def _as_reply(error: exceptions.ResponseError) -> Exception:
    """Return Redis's error for use as a reply, or raise it if the server is no longer primary."""
    # Redis 6.2 wraps a script's error in another error, so the text has to be searched too.
    if isinstance(error, exceptions.ReadOnlyError) or _DEMOTED.search(str(error)):
        raise error  # A failover: only a new connection finds the new primary.
    if isinstance(error, exceptions.AskError) or "CROSSSLOT" in str(error):
        return exceptions.ResponseError(IS_A_CLUSTER)
    return error


class ConnectionBroken(Exception):
    """A connection to Redis could not be opened, or failed during a command.

    `sent` says whether Redis may have run the commands, and `worth_repeating` whether a second try
    on a new connection may succeed.
    """

    def __init__(self, cause: Exception, *, sent: bool, worth_repeating: bool) -> None:
        self.cause, self.sent, self.worth_repeating = cause, sent, worth_repeating


class Link(ABC):
    """A way to send commands to Redis, whether that is one server, Sentinel or a Cluster."""

    #: Whether keys are spread over several servers.
    sharded = False
    #: Counts the connection failures. A command that was sent before one may still arrive late.
    breaks = 0
    #: How many replicas must confirm a write that is executed with `replicated=True`.
    replicas: Replicas = 0

    def execute(
        self, commands: Sequence[Command], *, repeatable: bool, replicated: bool = False
    ) -> list[Any]:
        """Send the commands in one round trip, and return their replies.

        If Redis answers a command with an error, the exception is returned in place of that reply.
        If the connection fails, raise `BufferUnavailable`, but first try once more if the commands
        are `repeatable`. With `replicated`, wait until the replicas have the writes.
        """
        sent = False
        while True:
            try:
                return self._send(commands, self.replicas if replicated else 0)
            except ConnectionBroken as broken:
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
        """Return an ordinary redis-py client for each primary."""

    @abstractmethod
    def close(self) -> None:
        """Close idle connections. The link stays usable."""


class ServerLink(Link):
    """A link to a single Redis server, with its own pool of idle connections."""

    def __init__(self, pool: redis.ConnectionPool) -> None:
        self._pool = pool
        # redis-py's own pools cost 7 to 9 µs for each use, a seventh of the time to append an
        # event.
        self._idle: list[Any] = []
        self._pid = os.getpid()
        self._replication = Replication()

    def _take_idle(self) -> Any:
        if self._pid != os.getpid():  # After a fork, the parent still uses the connections.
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
            if check_command := self._replication.check_command(replicas):
                *replies, check_reply = self._exchange(connection, (*commands, check_command))
                self._replication.check(
                    replicas,
                    check_command,
                    check_reply,
                    lambda command: self._exchange(connection, [command])[0],
                )
            else:
                replies = self._exchange(connection, commands)
        except BaseException as error:
            connection.disconnect()
            if not isinstance(error, FAILURES):
                raise
            self.close()  # Whatever ended this connection has probably ended the others.
            worth_repeating = reused or not isinstance(error, exceptions.TimeoutError)
            sent = not isinstance(error, exceptions.BusyLoadingError)
            raise ConnectionBroken(error, sent=sent, worth_repeating=worth_repeating) from None
        if self._is_current(connection) and len(self._idle) < _MAX_IDLE_CONNECTIONS:
            self._idle.append(connection)
        else:
            connection.disconnect()
        return replies

    def _exchange(self, connection: Any, commands: Sequence[Command]) -> list[Any]:
        """Write the commands to the connection, and read one reply for each."""
        request = b"".join(map(_pack, commands))
        # The timeout applies to each write, so a large request is written in slices.
        slices = [request] if len(request) <= _SLICE_BYTES else _slices(request)
        connection.send_packed_command(slices, check_health=False)
        replies = []
        for _ in commands:
            try:
                replies.append(connection.read_response())
            except exceptions.ResponseError as error:
                replies.append(_as_reply(error))
        return replies

    def _is_current(self, connection: Any) -> bool:
        """Return whether the connection still leads to the Redis primary.

        That is always true for a single server. `SentinelLink` overrides this method.
        """
        return True

    def _connect(self) -> Any:
        connection: Any = self._pool.connection_class(**self._pool.connection_kwargs)
        try:
            connection.connect()
        except FAILURES as error:
            connection.disconnect()
            cause = Exception(IS_A_CLUSTER) if "in cluster mode" in str(error) else error
            raise ConnectionBroken(cause, sent=False, worth_repeating=False) from None
        return connection

    def servers(self) -> list[redis.Redis]:
        return [redis.Redis(connection_pool=self._pool)]

    def close(self) -> None:
        while (connection := self._take_idle()) is not None:
            connection.disconnect()


class SentinelLink(ServerLink):
    """A link to the primary of a Sentinel group.

    It asks the sentinels once a second which server is the primary, because a replaced primary goes
    on accepting writes for a while, and then loses them.
    """

    def __init__(self, pool: redis.ConnectionPool) -> None:
        super().__init__(pool)
        self._address: object = None
        self._recheck_at = 0.0
        self._replication = Replication(self._is_being_replaced)

    def _send(self, commands: Sequence[Command], replicas: Replicas) -> list[Any]:
        if (start := time.monotonic()) >= self._recheck_at:
            self._recheck_at = start + 1
            with suppress(*FAILURES):
                address = self._pool.get_master_address()  # type: ignore[attr-defined]
                if address != self._address:
                    self._address = address
                    self._replication = Replication(self._is_being_replaced)
                    self.close()
            # Ask less often if asking was slow, so that a sentinel that hangs delays few calls.
            self._recheck_at = start + max(1, 30 * (time.monotonic() - start))
        return super()._send(commands, replicas)

    def _is_being_replaced(self) -> bool:
        """Return whether a failover is under way, or has already chosen another primary.

        At first only the sentinel that leads the failover knows of it, so every sentinel is asked.
        """
        pool: Any = self._pool
        views = []
        for sentinel in pool.sentinel_manager.sentinels:
            with suppress(*FAILURES):
                views.append(sentinel.sentinel_master(pool.service_name))
        newest = max(views, key=lambda view: view["config-epoch"], default=None)
        if newest and self._address not in (None, (newest["ip"], newest["port"])):
            self._recheck_at = 0.0
            return True
        return any("failover_in_progress" in view["flags"] for view in views)

    def _is_current(self, connection: Any) -> bool:
        return self._address in (None, (connection.host, connection.port))
