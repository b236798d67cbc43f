"""Adds the index for `keep_latest`. On PostgreSQL, building it does not block writes."""

from django.db import migrations

from ..models.columns import SparseIndex
from ._locking import AddIndex

_INDEX = SparseIndex(fields=["series", "state", "event"], name="webhook_batch_delivery_series")


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("webhook_batch", "0013_stale_events")]
    operations = [AddIndex("delivery", _INDEX)]
