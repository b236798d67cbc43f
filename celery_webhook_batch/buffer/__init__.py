"""The Redis buffer: events wait here until an endpoint has accepted them.

Each class serves one kind of caller, and each of its changes is one Lua script, and so atomic.
"""

from .appender import Appender
from .batch_buffer import BatchBuffer
from .claims import Claims
from .eraser import Eraser
from .groups import Groups
from .inspection import Inspection
from .prepared import PreparedEvents
from .records import (
    Append,
    Batch,
    Crowded,
    Decision,
    Failure,
    Findings,
    Limits,
    Moved,
    Pace,
    Settlement,
    Step,
    Verdict,
    Wakeup,
    Wave,
)
from .schedule import Schedule
from .scripts import Store
from .window import Window

__all__ = [
    "Append",
    "Appender",
    "Batch",
    "BatchBuffer",
    "Claims",
    "Crowded",
    "Decision",
    "Eraser",
    "Failure",
    "Findings",
    "Groups",
    "Inspection",
    "Limits",
    "Moved",
    "Pace",
    "PreparedEvents",
    "Schedule",
    "Settlement",
    "Step",
    "Store",
    "Verdict",
    "Wakeup",
    "Wave",
    "Window",
]
