"""A Redis server of our own on a free loopback port."""

from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from .processes import Process, free_port
from .system import require


class RedisServer(Process):
    def __init__(self, directory: Path, *options: object, config: str = "") -> None:
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.directory = directory / f"redis-{self.port}"
        self.directory.mkdir(parents=True)
        (self.directory / "redis.conf").write_text(config)
        self.client = redis.Redis(
            "127.0.0.1", self.port, protocol=2, retry=Retry(NoBackoff(), 1), socket_timeout=300
        )
        command = [require("redis"), self.directory / "redis.conf", "--port", self.port]
        command += ["--bind", "127.0.0.1", *(() if "--sentinel" in options else ("--save", ""))]
        super().__init__([*command, *options], self.directory / "log")

    def start(self) -> None:
        super().start()
        self.wait_until(self._answers)

    def _answers(self) -> bool:
        try:
            return bool(self.client.ping())
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False

    def kill(self) -> None:
        self.client.close()
        super().kill()
