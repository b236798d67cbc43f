"""A PostgreSQL server of our own on a free loopback port."""

import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .processes import Process, free_port
from .system import require


@contextmanager
def postgres() -> Iterator[dict[str, object]]:
    """Yields an entry for Django's DATABASES."""
    programs, port = Path(require("postgresql")).resolve().parent, free_port()
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory(prefix="webhook-postgres-") as name:
        folder = Path(name)
        if user:
            shutil.chown(folder, user)
        create = [
            programs / "initdb",
            "-D",
            "data",
            "-U",
            "test",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "-N",
        ]
        Process(create, folder / "initdb.log", {"LC_ALL": "C"}, user=user).check()
        serve = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""]
        with Process(serve, folder / "log", {"LC_ALL": "C"}, user=user) as server:
            server.wait_for_output("ready to accept connections")
            try:
                yield {
                    "ENGINE": "django.db.backends.postgresql",
                    "NAME": "postgres",
                    "USER": "test",
                    "HOST": "127.0.0.1",
                    "PORT": port,
                }
            finally:
                # Its children have process groups of their own, so it must end them itself.
                server.popen.send_signal(signal.SIGQUIT)
                server.popen.wait(60)
