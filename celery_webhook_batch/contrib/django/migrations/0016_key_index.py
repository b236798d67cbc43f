"""Adds the index that finds a tenant's idempotency keys.

On PostgreSQL, building the index does not block writes.
"""

from django.db import migrations

from ..models.columns import SparseIndex
from ._locking import AddIndex

_INDEX = SparseIndex(fields=["tenant_digest"], name="webhook_batch_key_owner")


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("webhook_batch", "0015_tenants")]
    operations = [AddIndex("publishkey", _INDEX)]
