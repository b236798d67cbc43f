"""Formats, which decide what a request looks like; and signers in other senders' styles."""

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


def is_our_code(function: object) -> bool:
    """Whether a format's `render` or `sign` is known to be quick, and to need no database."""
    return function is None or str(getattr(function, "__module__", "")).startswith(f"{__name__}.")
