"""The Django signals that this Django app sends."""

from django.dispatch import Signal

#: Sent when a worker disables an endpoint that has failed for `history_days`. The arguments are
#: `endpoint` and `reason`.
endpoint_disabled = Signal()
