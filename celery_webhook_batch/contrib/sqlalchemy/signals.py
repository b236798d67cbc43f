"""The Celery signal that this integration adds."""

from celery.utils.dispatch import Signal

#: Sent when a worker disables an endpoint that has failed for `history_days`. The sender is the
#: endpoint's app id.
endpoint_disabled = Signal(name="endpoint_disabled", providing_args={"endpoint", "reason"})
