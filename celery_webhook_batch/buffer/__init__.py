"""The Redis buffer, where events wait until their endpoint has accepted them.

Each class serves one kind of caller. Every change of state is one Lua script in `lua/`, and so is
atomic. To learn what is stored, start with `keys.py`.
"""

from .appender import Appender
from .batch_buffer import BatchBuffer
from .claims import Claims
from .database_tokens import DatabaseTokens
from .due_lists import DueLists
from .eraser import Eraser
from .inspection import Inspection
from .prepared import PreparedEvents
from .records import (
    Append,
    Batch,
    BatchDecision,
    BatchLimits,
    BatchRemoval,
    Failure,
    NoFreeSlot,
    Pace,
    RefusalFindings,
    Settlement,
    Step,
    Wakeup,
    Wave,
    WaveDecision,
)
from .schedule import Schedule
from .scripts import ScriptRunner
from .timeline import Timeline
from .window import Window

__all__ = [
    "Append",
    "Appender",
    "Batch",
    "BatchBuffer",
    "BatchDecision",
    "BatchLimits",
    "BatchRemoval",
    "Claims",
    "DatabaseTokens",
    "DueLists",
    "Eraser",
    "Failure",
    "Inspection",
    "NoFreeSlot",
    "Pace",
    "PreparedEvents",
    "RefusalFindings",
    "Schedule",
    "ScriptRunner",
    "Settlement",
    "Step",
    "Timeline",
    "Wakeup",
    "Wave",
    "WaveDecision",
    "Window",
]
