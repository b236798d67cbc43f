"""Whether the worker was told to stop."""

import mmap

# Shared memory, made before the pool forks: only the main process hears the signal.
_flag: mmap.mmap | None = None


def share_with_children() -> None:
    global _flag
    _flag = mmap.mmap(-1, 1)


def mark_stopping() -> None:
    if _flag is not None:
        _flag[0] = 1


def is_stopping() -> bool:
    return _flag is not None and _flag[0] == 1
