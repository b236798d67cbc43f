"""The link to a Redis Cluster, through redis-py's client."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import redis
from redis import exceptions
from redis.cluster import RedisCluster

from .link import FAILURES, TIMEOUT, Command, ConnectionBroken, Link
from .replication import Replicas, Replication

# A script that makes a harmless write, of a key that expires in a second. The deletion comes first,
# because that lets the script run when Redis is out of memory.
_TOUCH = "redis.call('DEL', KEYS[1]) redis.call('SET', KEYS[1], 1, 'PX', 1000)"


class ClusterLink(Link):
    """A link to a Redis Cluster, which connects on first use."""

    sharded = True

    def __init__(self, connect: Callable[[], RedisCluster]) -> None:
        self._connect = connect
        self._replication: defaultdict[str, Replication] = defaultdict(Replication)

    @cached_property
    def _cluster(self) -> Any:
        return self._connect()

    def _send(self, commands: Sequence[Command], replicas: Replicas) -> list[Any]:
        try:
            cluster = self._cluster
        except FAILURES as error:
            raise ConnectionBroken(error, sent=False, worth_repeating=False) from None
        try:
            replies = self._send_all(cluster, commands)
            if replicas:
                self._wait_for_replicas(cluster, commands, replicas)
            return replies
        except FAILURES as error:
            worth_repeating = not isinstance(error, exceptions.TimeoutError)
            raise ConnectionBroken(error, sent=True, worth_repeating=worth_repeating) from None

    def _send_all(self, cluster: Any, commands: Sequence[Command]) -> list[Any]:
        if len(commands) == 1:
            return [self._send_one(commands[0])]
        pipeline = cluster.pipeline()
        for command in commands:
            pipeline.execute_command(*command)
        replies = pipeline.execute(raise_on_error=False)
        return [
            self._send_one(command) if self._was_redirected(reply) else reply
            for command, reply in zip(commands, replies, strict=True)
        ]

    def _wait_for_replicas(
        self, cluster: Any, scripts: Sequence[Command], replicas: Replicas
    ) -> None:
        """Wait until the replicas of each node that ran one of the scripts have its writes.

        WAIT covers only the writes of its own connection, and the cluster client does not say which
        connection it used. So each node gets one more write, followed by WAIT: a replica that has
        that write also has all earlier ones.
        """
        first_keys = {cluster.get_node_from_key(call[3]).name: call[3] for call in scripts}
        for node_name, key in first_keys.items():
            if check_command := self._replication[node_name].check_command(replicas):
                self._wait_for_node(cluster, node_name, key, replicas, check_command)

    def _wait_for_node(
        self, cluster: Any, node_name: str, key: Any, replicas: Replicas, check_command: Command
    ) -> None:
        client = cluster.get_redis_connection(cluster.get_node(node_name=node_name))
        marker = key[: key.index(b"}") + 1] + b":sync"

        def send(command: Command) -> Any:
            pipeline = client.pipeline(transaction=False).eval(_TOUCH, 1, marker)
            pipeline.response_callbacks = {}  # Leave the reply to INFO unparsed.
            return pipeline.execute_command(*command).execute(raise_on_error=False)[-1]

        self._replication[node_name].check(replicas, check_command, send(check_command), send)

    @staticmethod
    def _was_redirected(reply: object) -> bool:
        """Return whether a pipelined command must be sent again, because its hash slot is moving.

        If the reply is an exception that Redis did not send, such as a connection error, raise it.
        """
        if isinstance(reply, exceptions.AskError | exceptions.TryAgainError):
            return True
        if isinstance(reply, Exception) and not isinstance(reply, exceptions.ResponseError):
            raise reply
        return False

    def _send_one(self, command: Command) -> Any:
        deadline = time.monotonic() + TIMEOUT
        while True:
            try:
                return self._cluster.execute_command(*command)
            except (exceptions.ClusterError, exceptions.TryAgainError):
                # While a hash slot moves, Redis refuses scripts on its keys without running them.
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.02)
            except exceptions.ResponseError as error:
                return error

    def servers(self) -> list[redis.Redis]:
        return [self._cluster.get_redis_connection(node) for node in self._cluster.get_primaries()]

    def close(self) -> None:
        if "_cluster" in self.__dict__:
            self._cluster.disconnect_connection_pools()
