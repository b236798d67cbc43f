"""Internal models for tenants. Read and change their rows through `TenantWebhooks`."""

from django.db import models

from .base import BaseModel
from .columns import NameField, SparseIndex


class Tenant(BaseModel):
    """A tenant's plan and suspension.

    The fields are explained on `Standing`, in `hub/tenants/records.py`.
    """

    #: A digest of the tenant's name.
    digest = models.CharField(max_length=32, primary_key=True)
    tenant = NameField(max_length=255)
    most_endpoints = models.IntegerField(null=True)
    history_days = models.IntegerField(null=True)
    rate_limit = models.CharField(max_length=32, null=True)
    event_types = models.JSONField(null=True)
    kinds = models.JSONField(null=True)
    suspended_at = models.DateTimeField(null=True)
    suspension_reason = models.TextField(null=True)
    #: After `history_days` changes, pruning reviews the tenant's history. These are when the next
    #: page is due, and the row id of the last event that has been reviewed.
    review_at = models.DateTimeField(null=True)
    reviewed_position = models.BigIntegerField(null=True)
    #: What the trust policy of the tenant's AWS roles must require.
    external_id = models.CharField(max_length=32, null=True)

    class Meta:
        default_permissions = ()
        indexes = [
            SparseIndex(fields=["history_days"], name="webhook_batch_tenant_days"),
            SparseIndex(fields=["review_at"], name="webhook_batch_tenant_review"),
        ]


class AuditEntry(BaseModel):
    """An entry of a tenant's audit log, which `hub/tenants/records.py` explains."""

    tenant = NameField(max_length=255)
    at = models.DateTimeField(db_index=True)
    actor = models.CharField(max_length=255)
    action = models.CharField(max_length=32)
    #: Encoded as JSON.
    changes = models.TextField()
    app_id = models.CharField(max_length=35, null=True)
    #: What customers see in place of `actor`, if that differs.
    actor_for_customers = models.CharField(max_length=255, null=True)
    #: True if only staff may see the entry.
    is_internal = models.BooleanField(null=True)

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["tenant", "id"], name="webhook_batch_audit_owner")]


class UsageCount(BaseModel):
    """Counts that add to a tenant's usage on one day.

    A tenant can have several rows for a day. The day's usage is their sum.
    """

    tenant = NameField(max_length=255)
    #: The number of days in UTC since 1970-01-01.
    day = models.IntegerField()
    delivered = models.BigIntegerField()
    bytes = models.BigIntegerField()
    attempts = models.BigIntegerField()
    #: True until maintenance has merged the row with the others of its tenant and day.
    is_new = models.BooleanField(null=True)

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["tenant", "day"], name="webhook_batch_usage_owner"),
            models.Index(fields=["day", "tenant"], name="webhook_batch_usage_day"),
            SparseIndex(fields=["is_new"], name="webhook_batch_usage_new"),
        ]
