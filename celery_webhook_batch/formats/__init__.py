"""Formats, which decide a request's body and headers, and signers in other senders' styles."""

from .chat import DISCORD, SLACK
from .cloudevents import CLOUDEVENTS
from .format import STANDARD, Format, Recipient, RequestToSign
from .signers import body_hmac, timestamped_hmac

__all__ = ["Format", "Recipient", "RequestToSign", "body_hmac", "timestamped_hmac"]

BUILT_IN = {
    STANDARD: Format(batch=True, label="Standard"),
    "cloudevents": CLOUDEVENTS,
    "slack": SLACK,
    "discord": DISCORD,
}


def is_built_in(function: object) -> bool:
    """Return whether a format's `render` or `sign` function comes from this package, or is `None`.

    This package's functions are quick and use no database, so they can be called directly. The
    application's own functions may be slow, and run under a concurrency limit.
    """
    return function is None or str(getattr(function, "__module__", "")).startswith(f"{__name__}.")
