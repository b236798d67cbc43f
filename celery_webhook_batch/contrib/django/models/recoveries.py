"""A request to send an endpoint's past events again, and how far the workers have got with it."""

from datetime import timedelta

from django.db import models, router
from django.utils import timezone

from .events import Delivery

#: An event that was delivered again this recently before a recovery is left out of it.
_DOUBLE_CLICK = timedelta(minutes=1)


class Recovery(models.Model):
    endpoint = models.ForeignKey(
        "WebhookEndpoint", models.CASCADE, to_field="app_id", related_name="recoveries"
    )
    since = models.DateTimeField()
    until = models.DateTimeField()
    everything = models.BooleanField()
    created_at = models.DateTimeField(default=timezone.now)
    #: How many events it found at its start.
    total = models.BigIntegerField(default=0)
    #: The primary keys of the last event that has been put in line, and of the last that will be.
    position = models.BigIntegerField(default=0)
    last = models.BigIntegerField(default=0)
    in_line = models.BigIntegerField(default=0)

    class Meta:
        default_permissions = ()

    @property
    def states(self) -> list[str]:
        missed = [Delivery.State.NOT_SENT, Delivery.State.SET_ASIDE]
        return [*missed, *[Delivery.State.DELIVERED] * self.everything]

    def candidates(self) -> models.QuerySet[Delivery]:
        found = self._deliveries().filter(event__created_at__range=(self.since, self.until))
        return found.exclude(
            state=Delivery.State.DELIVERED, resent_at__gte=self.created_at - _DOUBLE_CLICK
        )

    def remaining(self) -> int:
        """How many of its events have yet to be delivered or set aside."""
        self.refresh_from_db(fields=["position", "in_line"])
        waiting = self._deliveries().filter(
            state=Delivery.State.WAITING, event__lte=self.position, resent_at__gte=self.created_at
        )
        return waiting.count() + (
            max(self.total - self.in_line, 0) if self.position < self.last else 0
        )

    def _deliveries(self) -> models.QuerySet[Delivery]:
        return Delivery.objects.using(router.db_for_write(Delivery)).filter(
            endpoint__app_id=self.endpoint_id
        )
