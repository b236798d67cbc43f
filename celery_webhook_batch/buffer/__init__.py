"""The Redis buffer: events wait here until an endpoint has accepted them."""

from .batch_buffer import BatchBuffer
from .records import Append, Batch, Limits, Step, Wakeup

__all__ = ["Append", "Batch", "BatchBuffer", "Limits", "Step", "Wakeup"]
