"""What an operator can see and do. The command line, the admin and the metrics use only these.

Each function takes the Celery `app`, by default the current one. An action is atomic, is safe
beside a running flush and needs no worker. `UnknownApp` and `WrongState` say why one was refused.
"""

from ..buffer.actions import Change
from ..buffer.inspection import AppStatus, Attempt, StoredEvent
from .actions import (
    pause,
    ping,
    purge,
    purge_in_doubt,
    replay,
    replay_in_doubt,
    resend,
    resume,
    retry,
    skip,
    split,
)
from .reports import Metrics, log, metrics, peek, status, statuses

__all__ = [
    "AppStatus",
    "Attempt",
    "Change",
    "Metrics",
    "StoredEvent",
    "log",
    "metrics",
    "pause",
    "peek",
    "ping",
    "purge",
    "purge_in_doubt",
    "replay",
    "replay_in_doubt",
    "resend",
    "resume",
    "retry",
    "skip",
    "split",
    "status",
    "statuses",
]
