"""The app's Django signals."""

from django.dispatch import Signal

#: An endpoint's backlog is full. Arguments: `endpoint`, `reason`.
endpoint_disabled = Signal()
