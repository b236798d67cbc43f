"""The Celery signals about delivery. `docs/api.md` describes their arguments.

The sender of each signal is the endpoint's app id. `tenant` is `None` for an endpoint in the
settings. An exception in a receiver is only logged.
"""

from celery.utils.dispatch import Signal

_ATTEMPT_ARGUMENTS = {
    "app_id",
    "tenant",
    "webhook_id",
    "body",
    "attempt",
    "status",
    "error",
    "duration",
    "response",
    "events",
    "settled",
    "purged",
    "recut",
}

batch_delivered = Signal(name="batch_delivered", providing_args=_ATTEMPT_ARGUMENTS)
batch_failed = Signal(name="batch_failed", providing_args=_ATTEMPT_ARGUMENTS)
app_paused = Signal(name="app_paused", providing_args={"app_id", "tenant", "reason"})
app_failing = Signal(name="app_failing", providing_args={"app_id", "tenant", "error"})
app_recovered = Signal(name="app_recovered", providing_args={"app_id", "tenant"})
events_set_aside = Signal(
    name="events_set_aside",
    providing_args={"app_id", "tenant", "webhook_id", "body", "events", "reason", "error"},
)
