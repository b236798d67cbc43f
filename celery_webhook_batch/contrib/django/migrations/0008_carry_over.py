"""Carries over what earlier versions left: outbox rows of 0.1, and the failures known to 0.2."""

import json
import re
from datetime import datetime
from typing import Any

from django.conf import settings
from django.db import migrations, router
from django.utils import timezone

from ....hub.records import digest

_PUBLISHED = re.compile(r'\{"id":"evt_[0-9a-f]{32}","type":"[^"]+","timestamp":"[^"]+","data":')


def carry_outbox_rows_over(apps: Any, schema_editor: Any) -> None:
    """Events that 0.1 published enter the log, ahead of new ones. Other rows are only counted."""
    alias = schema_editor.connection.alias
    rows, endpoints = (_table(apps, name, alias) for name in ("OutboxEntry", "WebhookEndpoint"))
    has_the_log = router.allow_migrate_model(alias, endpoints.model)
    for pk in list(rows.filter(event_count=None).order_by("pk").values_list("pk", flat=True)):
        if (row := rows.filter(pk=pk).first()) is None:  # A worker has just relayed it.
            continue
        bodies = bytes(row.events).decode().split("\n")
        tenants = endpoints.filter(app_id=row.app_id).values_list("tenant", flat=True)
        if has_the_log and all(map(_PUBLISHED.match, bodies)) and (tenant := tenants.first()):
            for body in bodies:
                _enter(apps, alias, row.app_id, tenant, body)
            rows.filter(pk=pk).delete()
        else:
            rows.filter(pk=pk).update(event_count=len(bodies))


def _table(apps: Any, name: str, alias: str) -> Any:
    return apps.get_model("webhook_batch", name).objects.using(alias)


def _enter(apps: Any, alias: str, app_id: str, tenant: str, body: str) -> None:
    fields = json.loads(body)
    published = datetime.fromisoformat(fields["timestamp"])
    published = published if settings.USE_TZ else timezone.make_naive(published)
    columns = {
        "tenant": tenant,
        "tenant_digest": digest(tenant),
        "event_type": fields["type"],
        "created_at": published,
        "prunable_from": published,
        "body": body,
        "size": len(body.encode()),
        "search_text": "",  # A later migration makes it.
    }
    event, _ = _table(apps, "WebhookEvent", alias).get_or_create(columns, event_id=fields["id"])
    _table(apps, "Delivery", alias).get_or_create(
        {"state": "waiting"}, event_id=event.pk, endpoint_id=app_id
    )


def note_who_was_told(apps: Any, schema_editor: Any) -> None:
    """Version 0.2 set `failing_since` when it mailed that an endpoint fails."""
    endpoints = _table(apps, "WebhookEndpoint", schema_editor.connection.alias)
    endpoints.exclude(failing_since=None).exclude(notify_email=None).update(is_told_failing=True)


class Migration(migrations.Migration):
    dependencies = [("webhook_batch", "0007_hub")]
    operations = [
        migrations.RunPython(step, migrations.RunPython.noop, hints={"model_name": name})
        for step, name in [
            (carry_outbox_rows_over, "outboxentry"),
            (note_who_was_told, "webhookendpoint"),
        ]
    ]
