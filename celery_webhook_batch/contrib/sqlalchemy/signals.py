"""The Celery signal that this integration adds."""

from celery.utils.dispatch import Signal

#: A worker disabled an endpoint that failed for `history_days`. The sender is its app id.
endpoint_disabled = Signal(name="endpoint_disabled", providing_args={"endpoint", "reason"})
