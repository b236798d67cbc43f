"""Only adds and loosens, so that the processes of version 0.2 can run on beside it."""

from typing import Any

from django.db import migrations, models
from django.utils import timezone

from ..models.encryption import EncryptedText
from ._locking import LOCK_TABLES

_STATES = [
    (name, name.replace("_", " ").capitalize())
    for name in ("waiting", "delivered", "set_aside", "not_sent", "dismissed")
]


def _id() -> Any:
    return models.BigAutoField(
        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
    )


def _batch(related_name: str) -> Any:
    return models.ForeignKey(
        "webhook_batch.sentbatch", models.CASCADE, db_constraint=False, related_name=related_name
    )


class Migration(migrations.Migration):
    dependencies = [("webhook_batch", "0006_credentials")]

    operations = [
        LOCK_TABLES,
        migrations.AddField("delivery", "is_replay", models.BooleanField(null=True)),
        migrations.AddField(
            "webhookendpoint", "gone_at", models.DateTimeField(editable=False, null=True)
        ),
        migrations.AddField(
            "webhookendpoint", "last_error", models.TextField(editable=False, null=True)
        ),
        migrations.AddField(
            "webhookendpoint", "is_told_failing", models.BooleanField(editable=False, null=True)
        ),
        migrations.AddField(
            "webhookendpoint", "told_at", models.JSONField(editable=False, null=True)
        ),
        *(
            migrations.AddField("webhookendpoint", name, field)
            for name, field in list[Any](
                [
                    (
                        "ca_cert",
                        models.TextField(blank=True, null=True, verbose_name="CA certificate"),
                    ),
                    ("format", models.CharField(blank=True, max_length=64, null=True)),
                    ("notify_language", models.CharField(blank=True, max_length=35, null=True)),
                    ("kind", models.CharField(blank=True, default="push", max_length=4, null=True)),
                    ("is_rest_hook", models.BooleanField(editable=False, null=True)),
                    ("polled_at", models.DateTimeField(editable=False, null=True)),
                    ("challenge_due_at", models.DateTimeField(editable=False, null=True)),
                    ("challenges", models.IntegerField(editable=False, null=True)),
                    ("silent_since", models.DateTimeField(editable=False, null=True)),
                    ("filter", models.JSONField(blank=True, null=True)),
                    ("all_tenants", models.BooleanField(blank=True, default=False, null=True)),
                    ("metadata", models.JSONField(blank=True, null=True)),
                ]
            )
        ),
        migrations.AddField(
            "sentbatch", "format", models.CharField(editable=False, max_length=64, null=True)
        ),
        migrations.AddField("sentbatch", "rendered", models.TextField(editable=False, null=True)),
        migrations.AddField(
            "sentbatch", "time_ms", models.BigIntegerField(editable=False, null=True)
        ),
        migrations.AddField("sentevent", "position", models.BigIntegerField(null=True)),
        migrations.AlterField(
            "sentevent", "event_id", models.CharField(db_index=True, max_length=36, null=True)
        ),
        migrations.AlterField(
            "delivery",
            "event",
            models.ForeignKey(
                "webhook_batch.webhookevent",
                models.CASCADE,
                db_constraint=False,
                related_name="deliveries",
            ),
        ),
        migrations.AlterField("sentevent", "batch", _batch("links")),
        migrations.AlterField("batchattempt", "batch", _batch("attempts")),
        migrations.AlterField(
            "webhookevent", "tenant_digest", models.CharField(max_length=32, null=True)
        ),
        migrations.AddField(
            "sentbatch", "search_text", models.TextField(editable=False, null=True)
        ),
        migrations.AddField("batchattempt", "is_erased", models.BooleanField(null=True)),
        migrations.AddField("batchattempt", "host", models.CharField(max_length=270, null=True)),
        migrations.AddField("pendingerasure", "digests", models.JSONField(null=True)),
        migrations.AddField("pendingerasure", "tombstone", models.BigIntegerField(null=True)),
        migrations.AlterModelOptions(
            "sentbatch",
            {
                "default_permissions": ("view", "delete"),
                "permissions": [("resend_sentbatch", "Can send a batch again")],
                "verbose_name": "history entry",
                "verbose_name_plural": "history entries",
            },
        ),
        migrations.CreateModel(
            name="Tombstone",
            fields=[
                ("id", _id()),
                ("app_ids", models.JSONField()),
                ("fingerprint", models.TextField()),
                ("until", models.DateTimeField(db_index=True)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.AddField("outboxentry", "part_count", models.PositiveIntegerField(null=True)),
        migrations.CreateModel(
            name="OutboxPart",
            fields=[
                ("id", _id()),
                ("receipt", models.UUIDField(db_index=True)),
                ("events", models.BinaryField()),
            ],
            options={"default_permissions": ()},
        ),
        migrations.AlterField(
            "webhookendpoint", "url", EncryptedText(blank=True, max_length=2048, verbose_name="URL")
        ),
        migrations.AddField("recovery", "only_missed", models.BooleanField(null=True)),
        migrations.AlterField("delivery", "state", models.CharField(choices=_STATES, max_length=9)),
        migrations.CreateModel(
            name="LinkRevocation",
            fields=[
                ("id", _id()),
                ("digest", models.CharField(db_index=True, max_length=32)),
                ("until", models.FloatField()),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="PendingNotice",
            fields=[
                ("id", _id()),
                ("app_id", models.CharField(db_index=True, max_length=35)),
                ("kind", models.CharField(max_length=16)),
                ("address", models.CharField(max_length=254)),
                ("error", models.TextField()),
                ("tries", models.PositiveSmallIntegerField()),
                ("due_at", models.DateTimeField(db_index=True, default=timezone.now)),
            ],
            options={"default_permissions": ()},
        ),
    ]
