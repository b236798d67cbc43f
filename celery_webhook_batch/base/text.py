"""Formats text for display: untrusted strings, exceptions, durations and counts."""

import traceback
from collections.abc import Sequence

from .language import number, tr, tr_later

_UNITS = {86400: tr_later("{count} d"), 3600: tr_later("{count} h"), 60: tr_later("{count} min")}


def printable(text: str) -> str:
    """Escape control characters, so that the text cannot forge log lines or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def name_and_line(error: BaseException) -> str:
    """Return an exception's type and the file and line that raised it.

    The message is left out, because an exception from the user's code may quote a secret.
    """
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {frame.filename}:{frame.lineno}"


def format_duration(seconds: float) -> str:
    """Format a duration in a single rounded unit, such as "45 s" or "3 h"."""
    for unit_seconds, text in _UNITS.items():
        if seconds >= 2 * unit_seconds:
            return tr(text, count=round(seconds / unit_seconds))
    return tr("{count} s", count=round(seconds))


def milliseconds(seconds: float) -> str:
    """Format a duration in whole milliseconds, such as "1,250 ms"."""
    return tr("{count} ms", count=number(round(1000 * seconds)))


def capitalised(text: str) -> str:
    """Return the text with its first letter in upper case, and the rest unchanged."""
    return text[:1].upper() + text[1:]


def sentences(*texts: str | None) -> str:
    """Join the texts with spaces, leaving out any that is empty or `None`."""
    return " ".join(filter(None, texts))


def name_list(names: Sequence[str]) -> str:
    """List the first five names in quotes, followed by "and N more" if there are more."""
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more


def plural(count: int, noun: str) -> str:
    """Return a count with its noun, such as "2 events".

    The result is always English, so use it only in texts for staff, which are not translated.
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
