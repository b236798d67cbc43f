"""Reads the `Retry-After` header."""

import email.utils
import time

_LONGEST_WAIT = 3600


def retry_after(header: str | None) -> float:
    """Return the seconds that a `Retry-After` header asks for, up to an hour.

    Return 0 if the header is absent or malformed.
    """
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
    return min(seconds, _LONGEST_WAIT) if seconds > 0 else 0
