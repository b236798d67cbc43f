"""Redis Cluster, Redis Sentinel and RabbitMQ, on loopback ports."""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from redis import RedisError

from .processes import Process, free_port, is_listening, wait_until
from .redis_server import RedisServer
from .system import require

SLOTS = 16384


def _raw(server: RedisServer, *command: object):
    """The reply as Redis gives it, whichever redis-py this is."""
    server.client.response_callbacks.pop("CLUSTER", None)
    return server.client.execute_command(*command)


@contextmanager
def cluster(folder: Path) -> Iterator[list[RedisServer]]:
    with ExitStack() as stack:
        buses = [free_port() for _ in range(3)]
        options = ["--cluster-enabled", "yes", "--cluster-port"]
        nodes = [stack.enter_context(RedisServer(folder, *options, bus)) for bus in buses]
        for n, node in enumerate(nodes):
            _raw(node, "CLUSTER", "ADDSLOTS", *range(n * SLOTS // 3, (n + 1) * SLOTS // 3))
            _raw(node, "CLUSTER", "SET-CONFIG-EPOCH", n + 1)
        for node in nodes[1:]:
            _raw(node, "CLUSTER", "MEET", "127.0.0.1", nodes[0].port, buses[0])
        wait_until(lambda: all(b"state:ok" in _raw(node, "CLUSTER", "INFO") for node in nodes))
        yield nodes


@contextmanager
def cluster_replica(folder: Path, primary: RedisServer) -> Iterator[RedisServer]:
    with RedisServer(folder, "--cluster-enabled", "yes", "--cluster-port", free_port()) as node:
        primary.client.config_set("repl-diskless-sync-delay", 0)
        [bus] = primary.client.config_get("cluster-port").values()
        _raw(node, "CLUSTER", "MEET", "127.0.0.1", primary.port, bus)
        primary_id = _raw(primary, "CLUSTER", "MYID")
        wait_until(lambda: primary_id in _raw(node, "CLUSTER", "NODES"))
        _raw(node, "CLUSTER", "REPLICATE", primary_id)
        wait_until(lambda: primary.client.info().get("slave0", {}).get("state") == "online")
        wait_until(lambda: node.client.dbsize())
        yield node


def move_slot(nodes: list[RedisServer], slot: int, source: RedisServer, target: RedisServer) -> int:
    """Key by key, as redis-cli does. Returns how many keys moved."""
    source_id, target_id = (_raw(node, "CLUSTER", "MYID") for node in (source, target))
    _raw(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
    _raw(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
    moved = 0
    while keys := _raw(source, "CLUSTER", "GETKEYSINSLOT", slot, 1):
        _raw(source, "MIGRATE", "127.0.0.1", target.port, keys[0], 0, 5000)
        moved += 1
    for node in (target, source, *nodes):
        _raw(node, "CLUSTER", "SETSLOT", slot, "NODE", target_id)
    return moved


class SentinelGroup(ExitStack):
    """A primary, a replica and one sentinel."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.primary = self.enter_context(RedisServer(folder, "--repl-diskless-sync-delay", 0))
        self.replica = self.enter_context(
            RedisServer(folder, "--replicaof", "127.0.0.1", self.primary.port)
        )
        wait_until(lambda: self.replica.client.info()["master_link_status"] == "up")
        config = (
            f"sentinel monitor main 127.0.0.1 {self.primary.port} 1\n"
            "sentinel down-after-milliseconds main 2000\n"
            "sentinel failover-timeout main 5000\n"
        )
        self.sentinel = self.enter_context(RedisServer(folder, "--sentinel", config=config))
        self.url = f"sentinel://127.0.0.1:{self.sentinel.port}/0"
        wait_until(self._knows_the_replica)

    def _knows_the_replica(self) -> bool:
        replicas = self.sentinel.client.sentinel_slaves("main")
        return any(one["master-link-status"] == "ok" for one in replicas)

    def crash_with_a_lagging_replica(self) -> None:
        """The replica stays connected, but gets nothing of the last second."""
        self.replica.signal(signal.SIGSTOP)
        self.primary.client.set("filler", b"x" * 2**25)  # Later writes queue up behind this.
        time.sleep(1)
        self.primary.kill()
        self.replica.signal(signal.SIGCONT)

    def fail_over_as_planned(self) -> None:
        self.sentinel.client.sentinel_failover("main")

    def has_failed_over(self) -> bool:
        with suppress(RedisError):
            return self.sentinel.client.sentinel_master("main")["port"] == self.replica.port
        return False


@contextmanager
def rabbitmq(folder: Path) -> Iterator[str]:
    server, port, mapper_port = require("rabbitmq"), free_port(), free_port()
    env = {
        "HOME": folder,
        "ERL_EPMD_PORT": mapper_port,
        "RABBITMQ_NODENAME": f"rabbit{port}@localhost",
        "RABBITMQ_NODE_IP_ADDRESS": "127.0.0.1",
        "RABBITMQ_NODE_PORT": port,
        "RABBITMQ_DIST_PORT": free_port(),
        "RABBITMQ_MNESIA_BASE": folder / "data",
        "RABBITMQ_LOG_BASE": folder / "logs",
        "RABBITMQ_ENABLED_PLUGINS_FILE": folder / "plugins",
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
    }
    env = {name: str(value) for name, value in env.items()}
    # Started here, since Erlang would leave its own running.
    with Process(["epmd", "-address", "127.0.0.1"], folder / "epmd.log", env) as mapper:
        mapper.wait_until(lambda: is_listening(mapper_port))
        with Process([server], folder / "rabbitmq.log", env) as broker:
            broker.wait_until(lambda: is_listening(port), timeout=150)
            yield f"amqp://guest:guest@127.0.0.1:{port}//"
