"""The functions with which an operator inspects and controls webhook delivery.

The command line, the console and the metrics are built on these functions. Each takes the Celery
app as `app=`, by default the current one. An action is atomic, is safe while a worker is sending to
the endpoint, and needs no running worker. A refused action raises `UnknownApp` if the app id names
no endpoint, or `WrongState` if it does not apply to the endpoint's present state.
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
from .measuring import Metrics, TenantBacklog, metrics, verdict
from .reports import log, peek, status, statuses
from .verdicts import Fault, Verdict

__all__ = [
    "AppStatus",
    "Attempt",
    "Change",
    "Fault",
    "Metrics",
    "StoredEvent",
    "TenantBacklog",
    "Verdict",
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
    "verdict",
]
