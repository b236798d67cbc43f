"""A request to send an endpoint's past events again, and how far the workers have got with it."""

from dataclasses import asdict

from django.db import models
from django.utils import timezone

from ....hub import records
from ....hub.core import current_hub
from ....hub.jobs import recovering
from ..databases import primary_alias
from .base import BaseModel


class Recovery(BaseModel):
    """`hub.records.Recovery` says what its fields mean."""

    endpoint = models.ForeignKey(
        "WebhookEndpoint", models.CASCADE, to_field="app_id", related_name="recoveries"
    )
    since = models.DateTimeField()
    until = models.DateTimeField()
    everything = models.BooleanField()
    created_at = models.DateTimeField(default=timezone.now)
    only_missed = models.BooleanField(null=True)
    total = models.BigIntegerField(default=0)
    position = models.BigIntegerField(default=0)
    last = models.BigIntegerField(default=0)
    in_line = models.BigIntegerField(default=0)

    class Meta:
        default_permissions = ()

    @classmethod
    def of(cls, record: records.Recovery) -> "Recovery":
        values = asdict(record) | {"id": record.id or None}
        recovery = cls(endpoint_id=values.pop("app_id"), **values)
        recovery._state.adding, recovery._state.db = not record.id, primary_alias()
        return recovery

    @property
    def record(self) -> records.Recovery:
        values = {field.attname: getattr(self, field.attname) for field in self._meta.fields}
        return records.Recovery(app_id=values.pop("endpoint_id"), **values)

    def remaining(self) -> int:
        """How many of its events have yet to be delivered or set aside."""
        return recovering.progress(current_hub(), self.record).remaining
