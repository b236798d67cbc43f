"""The Celery signals that this integration adds."""

from celery.utils.dispatch import Signal

#: Sent when a worker disables an endpoint that has failed for `history_days`. The sender is the
#: endpoint's app id.
endpoint_disabled = Signal(
    name="endpoint_disabled", providing_args={"endpoint", "tenant", "reason"}
)

#: Sent once the addition, change or deletion of an endpoint has committed. The sender is the
#: endpoint's app id, and the arguments are as in the audit log.
endpoint_changed = Signal(
    name="endpoint_changed", providing_args={"tenant", "app_id", "action", "actor"}
)
