"""The Django signals that this Django app sends."""

from django.dispatch import Signal

#: An endpoint's backlog is full. Arguments: `endpoint`, `reason`.
endpoint_disabled = Signal()
