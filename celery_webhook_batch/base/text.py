"""Makes other people's text and errors safe to show."""

import traceback
from collections.abc import Sequence

from .language import number, tr, tr_later

_UNITS = {86400: tr_later("{count} d"), 3600: tr_later("{count} h"), 60: tr_later("{count} min")}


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
    for size, text in _UNITS.items():
        if seconds >= 2 * size:
            return tr(text, count=round(seconds / size))
    return tr("{count} s", count=round(seconds))


def milliseconds(seconds: float) -> str:
    return tr("{count} ms", count=number(round(1000 * seconds)))


def sentences(*texts: str | None) -> str:
    return " ".join(filter(None, texts))


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more


def plural(count: int, noun: str) -> str:
    """For staff, whose texts are not translated."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
