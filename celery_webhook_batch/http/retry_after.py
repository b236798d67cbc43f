"""Reads the `Retry-After` header."""

import email.utils
import time

_LONGEST = 3600


def retry_after(header: str | None) -> float:
    """The seconds that it asks for, up to an hour; 0 if it is absent or malformed."""
    if not header:
        return 0
    try:
        seconds = float(header)
    except ValueError:
        try:
            date = email.utils.parsedate_tz(header)
            seconds = email.utils.mktime_tz(date) - time.time() if date else 0
        except (ValueError, OverflowError):
            return 0
    return min(seconds, _LONGEST) if seconds > 0 else 0
