"""Whether the worker was told to stop. Only its main process hears the signal."""

import mmap
import tempfile
from contextlib import suppress
from typing import IO

# A byte of a file that each process maps, since a spawned child inherits no memory.
_flag: mmap.mmap | None = None
_file: IO[bytes] | None = None


def make_flag() -> str:
    """In the main process. Returns what a child gives to `watch_flag`."""
    global _file
    _file = tempfile.NamedTemporaryFile(prefix="webhook-batch-", buffering=0)  # noqa: SIM115
    _file.write(b"\0")
    watch_flag(_file.name)
    return _file.name


def watch_flag(path: str) -> None:
    global _flag
    # If something has cleaned the file away, a child learns of the stop when it is ended.
    with suppress(FileNotFoundError), open(path, "r+b") as file:
        _flag = mmap.mmap(file.fileno(), 1)


def mark_stopping() -> None:
    if _flag is not None:
        _flag[0] = 1


def is_stopping() -> bool:
    return _flag is not None and _flag[0] == 1
