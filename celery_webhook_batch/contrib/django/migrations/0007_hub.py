"""Only adds, so that the processes of version 0.2 can run on beside it."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("webhook_batch", "0006_credentials")]

    operations = [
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
        migrations.AddField("outboxentry", "part_count", models.PositiveIntegerField(null=True)),
        migrations.CreateModel(
            name="OutboxPart",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("receipt", models.UUIDField(db_index=True)),
                ("events", models.BinaryField()),
            ],
            options={"default_permissions": ()},
        ),
    ]
