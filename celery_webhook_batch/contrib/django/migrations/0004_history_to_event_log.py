"""Enters the events that version 0.1 delivered in the event log.

What it had not delivered yet is still in Redis or in the outbox, and is sent from there.
"""

import json
import re
import unicodedata
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Any

from django.conf import settings
from django.core.management.color import no_style
from django.db import migrations
from django.utils import timezone

from ....base.encoding import split_body
from ....hub.records import digest

_ESCAPE = re.compile(r"\\(?:u[0-9a-f]{4}|.)")
_SPACE_BY_PUNCTUATION = re.compile(r" (?=[:,{}\[\]])|(?<=[:,{}\[\]]) ")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def fold_json(body: str) -> str:
    """The text that version 0.2 searched."""
    text = _ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), body)
    text = unicodedata.normalize("NFKC", _UNSTORABLE.sub(" ", text)).casefold()
    return _SPACE_BY_PUNCTUATION.sub("", " ".join(text.split()))


def _delivered(apps: Any, alias: str) -> Iterator[tuple[str, str, dict[str, Any], str]]:
    """For each time that a published event was delivered: app id, tenant, event, and its JSON."""
    endpoints = apps.get_model("webhook_batch", "WebhookEndpoint").objects.using(alias)
    tenants = dict(endpoints.values_list("app_id", "tenant"))
    batches = apps.get_model("webhook_batch", "SentBatch").objects.using(alias)
    batches, after = batches.filter(delivered=True).order_by("pk"), 0
    while page := list(batches.filter(pk__gt=after)[:100]):
        after = page[-1].pk
        for batch in page:
            if batch.app_id not in tenants:
                continue
            for body in split_body(batch.webhook_id, batch.body.encode())[1]:
                event = json.loads(body)
                if _was_published(event):
                    yield batch.app_id, tenants[batch.app_id], event, body.decode()


def _was_published(event: Any) -> bool:
    """As opposed to given to `buffer_event`."""
    try:
        datetime.fromisoformat(event["timestamp"])
        is_ours = event["id"].startswith("evt_") and len(event["id"]) == 36
        return is_ours and list(event) == ["id", "type", "timestamp", "data"]
    except (TypeError, KeyError, ValueError, AttributeError):
        return False


def enter_delivered_events(apps: Any, schema_editor: Any) -> None:
    connection = schema_editor.connection
    event_model, delivery_model = (
        apps.get_model("webhook_batch", name) for name in ("WebhookEvent", "Delivery")
    )
    if event_model.objects.using(connection.alias).exists():
        return
    # The log is in the order of its primary keys, which must be that of publishing.
    times = {one["id"]: one["timestamp"] for _, _, one, _ in _delivered(apps, connection.alias)}
    pks = {event_id: pk for pk, event_id in enumerate(sorted(times, key=times.__getitem__), 1)}
    found, entered = _delivered(apps, connection.alias), set()
    while page := list(islice(found, 200)):
        events, deliveries = [], []
        for app_id, tenant, event, body in page:
            pk = pks.get(event["id"])  # None if a worker of 0.1 delivered it just now.
            if pk and times.pop(event["id"], None):
                events.append(event_model(pk=pk, **_columns(tenant, event, body)))
            if pk and (pk, app_id) not in entered:
                entered.add((pk, app_id))
                deliveries.append(
                    delivery_model(event_id=pk, endpoint_id=app_id, state="delivered")
                )
        event_model.objects.using(connection.alias).bulk_create(events)
        delivery_model.objects.using(connection.alias).bulk_create(deliveries)
    for statement in connection.ops.sequence_reset_sql(no_style(), [event_model]):
        schema_editor.execute(statement)


def _columns(tenant: str, event: dict[str, Any], body: str) -> dict[str, Any]:
    published = datetime.fromisoformat(event["timestamp"])
    published = published if settings.USE_TZ else timezone.make_naive(published)
    return {
        "event_id": event["id"],
        "tenant": tenant,
        "tenant_digest": digest(tenant),
        "event_type": event["type"],
        "created_at": published,
        "prunable_from": published,
        "body": body,
        "size": len(body.encode()),
        "search_text": fold_json(body),
    }


class Migration(migrations.Migration):
    dependencies = [("webhook_batch", "0003_event_log")]
    operations = [
        migrations.RunPython(
            enter_delivered_events, migrations.RunPython.noop, hints={"model_name": "webhookevent"}
        )
    ]
