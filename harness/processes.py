"""Child processes that leave nothing behind, and waiting for a condition."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

ROOT = Path(__file__).resolve().parent.parent

#: Above the ports that browsers refuse to connect to, and below those of outgoing connections.
_PORTS = range(10_081, 32_000)
#: The length of this file is the number of ports that have been handed out.
_PORT_COUNTER = Path(tempfile.gettempdir(), f"celery-webhook-batch-ports-{os.getuid()}")


def wait_until(condition: Callable[[], T], timeout: float = 30, what: str = "") -> T:
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout} s for {what or condition}")
        time.sleep(0.01)
    return result


def free_port() -> int:
    """Return an unused port that no other test on this machine has had lately.

    A port that nothing listens on may still belong to a test, which has stopped its Redis or needs
    an address that refuses connections. If another test's Redis took that port, the first test's
    worker would connect to it and take its messages. So all processes take the ports in turn.
    """
    with _PORT_COUNTER.open("ab", buffering=0) as counter:
        while True:
            counter.write(b".")  # Appending is atomic, so no two callers get the same offset.
            port = _PORTS[counter.tell() % len(_PORTS)]
            with socket.socket() as probe, suppress(OSError):
                probe.bind(("127.0.0.1", port))
                return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    """A program in a process group of its own, with its output in a file."""

    def __init__(
        self,
        command: Sequence[object],
        log: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        **popen: Any,
    ) -> None:
        self.command = [str(part) for part in command]
        self.log = log
        self._options = {"env": {**os.environ, **(env or {})}, "cwd": cwd or log.parent, **popen}
        self.start()

    def start(self) -> None:
        self._reaped = False
        with self.log.open("ab") as output:
            self._start_of_run = output.tell()
            self.popen = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **self._options,
            )

    @property
    def running(self) -> bool:
        return self.popen.poll() is None

    def output(self, this_run: bool = False) -> str:
        return self.log.read_bytes()[self._start_of_run if this_run else 0 :].decode(
            errors="replace"
        )

    def wait_until(self, condition: Callable[[], object], timeout: float = 60) -> None:
        """Wait for a condition that this process should bring about."""
        with suppress(TimeoutError):
            wait_until(lambda: condition() or not self.running, timeout)
        if not condition():
            raise TimeoutError(f"Waited in vain for {self.command}:\n{self.output()[-5000:]}")

    def wait_for_output(self, text: str, timeout: float = 60) -> None:
        self.wait_until(lambda: text in self.output(this_run=True), timeout)

    def check(self, timeout: float = 120) -> None:
        """Wait for it to succeed."""
        if status := self.popen.wait(timeout):
            raise RuntimeError(f"{self.command} failed with {status}:\n{self.output()[-5000:]}")

    def signal(self, number: int) -> None:
        """Signal the process and its children."""
        if not self._reaped:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.popen.pid, number)

    def stop(self, timeout: float = 60) -> None:
        """Ask it to stop, as a supervisor would, and wait."""
        self.popen.terminate()
        self.popen.wait(timeout)
        self.kill()

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.popen.wait()
        self._reaped = True  # Its id may now be someone else's.

    def __enter__(self: T) -> T:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


def celery(app: str, *arguments: object, python: object = sys.executable) -> list[object]:
    return [python, "-m", "celery", "-A", app, *arguments]


#: Options that shorten a worker's start.
QUICK_WORKER = ("--without-mingle", "--without-gossip", "--without-heartbeat")
