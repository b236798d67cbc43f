"""A flag that tells a worker's child processes that the worker is shutting down.

Only the main process receives Celery's shutdown signal, so the children need this flag.
"""

import mmap
import tempfile
from contextlib import suppress
from typing import IO

# The flag is one byte of a file that each process maps, since a spawned child inherits no memory.
_flag: mmap.mmap | None = None
_file: IO[bytes] | None = None


def make_flag() -> str:
    """Create the one-byte file that says whether the worker is stopping, and return its path.

    Call this in the worker's main process. Each child process passes the path to `watch_flag`.
    """
    global _file
    _file = tempfile.NamedTemporaryFile(prefix="webhook-batch-", buffering=0)  # noqa: SIM115
    _file.write(b"\0")
    watch_flag(_file.name)
    return _file.name


def watch_flag(path: str) -> None:
    """Memory-map the file that says whether the worker is stopping, for `is_stopping` to read."""
    global _flag
    # If the temporary file has been deleted, a child learns of the stop only when it is ended.
    with suppress(FileNotFoundError), open(path, "r+b") as file:
        _flag = mmap.mmap(file.fileno(), 1)


def mark_stopping() -> None:
    if _flag is not None:
        _flag[0] = 1


def is_stopping() -> bool:
    return _flag is not None and _flag[0] == 1
