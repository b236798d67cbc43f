"""Makes other people's text and errors safe to show."""

import traceback
from collections.abc import Sequence


def printable(text: str) -> str:
    """Spell out control characters, so that text cannot forge log lines or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def name_and_line(error: BaseException) -> str:
    """Name an exception from users' code without its message, which may quote a secret."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {frame.filename}:{frame.lineno}"


def span(seconds: float) -> str:
    """A length of time, to one unit."""
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more
