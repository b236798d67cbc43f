"""The Django signals that this Django app sends."""

from django.dispatch import Signal

#: Sent when a worker disables an endpoint that has failed for `history_days`. The arguments are
#: `endpoint`, `tenant` and `reason`.
endpoint_disabled = Signal()

#: Sent once the addition, change or deletion of an endpoint has committed. The arguments are
#: `tenant`, `app_id`, `action` and `actor`, as in the audit log.
endpoint_changed = Signal()
