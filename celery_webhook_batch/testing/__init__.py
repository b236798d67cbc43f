"""Tools for testing code that sends webhooks."""

from .capture import Captured, CapturedEvent, capture_events
from .receiver import Delivery, Receiver, Reply

__all__ = ["Captured", "CapturedEvent", "Delivery", "Receiver", "Reply", "capture_events"]
