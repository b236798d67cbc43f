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
    """Return whether a format's `render` or `sign` function is built in, or is `None`.

    Built-in functions are quick and use no database. They can run without the safeguards that the
    user's functions need.
    """
    return function is None or str(getattr(function, "__module__", "")).startswith(f"{__name__}.")
