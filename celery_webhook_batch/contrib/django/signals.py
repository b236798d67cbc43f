"""The Django signals that this Django app sends."""

from django.dispatch import Signal

#: A worker disabled an endpoint that failed for `history_days`. Arguments: `endpoint`, `reason`.
endpoint_disabled = Signal()
