"""Brings the rows of earlier versions into today's form, once no process of theirs writes any more.

It commits page by page, so that it blocks nobody, and can be interrupted and run again.
"""

from collections.abc import Iterator
from typing import Any

from django.db import migrations
from django.db.models import Max, Min, OuterRef, Subquery


def _table(apps: Any, schema_editor: Any, name: str) -> Any:
    return apps.get_model("webhook_batch", name).objects.using(schema_editor.connection.alias)


def _pages(rows: Any, length: int) -> Iterator[Any]:
    first, last = rows.aggregate(Min("pk"), Max("pk")).values()
    for start in range(first or 0, (last or -1) + 1, length):
        yield rows.filter(pk__gte=start, pk__lt=start + length)


def link_by_position(apps: Any, schema_editor: Any) -> None:
    """A link whose event has been pruned leads nowhere. Its request has the whole body."""
    event = _table(apps, schema_editor, "WebhookEvent").filter(event_id=OuterRef("event_id"))
    for page in _pages(_table(apps, schema_editor, "SentEvent"), 10_000):
        page.filter(position=None).update(position=Subquery(event.values("pk")))
        page.filter(position=None).delete()


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("webhook_batch", "0009_indexes")]
    operations = [
        migrations.RunPython(step, migrations.RunPython.noop, hints={"model_name": name})
        for step, name in [(link_by_position, "sentevent")]
    ]
