"""The model of a job, which sends or dismisses an endpoint's past events or deletes its rows."""

from dataclasses import asdict
from typing import Any, ClassVar

from django.db import models
from django.utils import timezone

from ....hub.core import current_hub
from ....hub.jobs.progress import progress
from ....hub.records import Count, Job
from ....hub.store.jobs import KINDS_WITHOUT_ENDPOINT, job_from_row
from ..databases import primary_alias
from .base import BaseModel, PrimaryManager


class _WithoutDeletions(PrimaryManager["Recovery"]):
    """A manager that hides the jobs which delete an endpoint's rows or erase a tenant.

    Those jobs belong to no existing endpoint.
    """

    def get_queryset(self) -> models.QuerySet["Recovery"]:
        return super().get_queryset().exclude(kind__in=KINDS_WITHOUT_ENDPOINT)


class Recovery(BaseModel):
    """A job, such as a recovery job or a backfill, and its progress.

    The fields are explained on `Job`, in `hub/records.py`.
    """

    #: This has no database constraint, since the job that deletes an endpoint's rows outlives it.
    endpoint = models.ForeignKey(
        "WebhookEndpoint",
        models.CASCADE,
        to_field="app_id",
        db_constraint=False,
        related_name="recoveries",
    )
    kind = models.CharField(max_length=16, null=True)
    tenant = models.CharField(max_length=255, null=True)
    since = models.DateTimeField()
    until = models.DateTimeField()
    everything = models.BooleanField()
    created_at = models.DateTimeField(default=timezone.now)
    #: Marks a catch-up in a row that has no `kind`, as versions before 0.4 wrote it.
    only_missed = models.BooleanField(null=True)
    total = models.BigIntegerField(default=0)
    is_exact = models.BooleanField(null=True)
    first_position = models.BigIntegerField(null=True)
    position = models.BigIntegerField(default=0)
    last = models.BigIntegerField(default=0)
    in_line = models.BigIntegerField(default=0)
    advanced_at = models.DateTimeField(null=True)

    #: The first manager is the default, which `dumpdata` uses.
    all_jobs: ClassVar[PrimaryManager[Any]] = PrimaryManager()
    objects: ClassVar[PrimaryManager[Any]] = _WithoutDeletions()

    class Meta:
        default_permissions = ()
        base_manager_name = "all_jobs"

    @classmethod
    def from_record(cls, job: Job) -> "Recovery":
        """Return a model instance with the job's values, without querying the database."""
        values = asdict(job) | {"id": job.id or None}
        row = cls(endpoint_id=values.pop("app_id"), **values)
        row._state.adding, row._state.db = not job.id, primary_alias()
        return row

    def remaining(self) -> Count:
        """Count the job's events that have yet to be delivered, set aside, dismissed or dropped."""
        values = {field.attname: getattr(self, field.attname) for field in self._meta.fields}
        return progress(current_hub(), job_from_row(values)).remaining
