"""Tools for testing code that sends webhooks."""

from .receiver import Delivery, Receiver, Reply

__all__ = ["Delivery", "Receiver", "Reply"]
