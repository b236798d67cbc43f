"""Tools for testing code that sends webhooks."""

from typing import TYPE_CHECKING

from ..base.lazy import lazy_names

if TYPE_CHECKING:
    from .capture import Captured, CapturedEvent, CapturedRequest, capture_events
    from .receiver import Delivery, Receiver, Reply
else:
    # pytest imports this package at every start, for the sake of the plugin in it.
    __getattr__ = lazy_names(
        __name__,
        {
            **dict.fromkeys(
                ["Captured", "CapturedEvent", "CapturedRequest", "capture_events"], "capture"
            ),
            **dict.fromkeys(["Delivery", "Receiver", "Reply"], "receiver"),
        },
    )

__all__ = [
    "Captured",
    "CapturedEvent",
    "CapturedRequest",
    "Delivery",
    "Receiver",
    "Reply",
    "capture_events",
]
