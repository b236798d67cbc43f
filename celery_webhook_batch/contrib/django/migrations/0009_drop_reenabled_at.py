"""Comes last, since the processes of version 0.2 still read this column."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("webhook_batch", "0008_carry_over")]

    operations = [
        migrations.RemoveField("webhookendpoint", "reenabled_at"),
        migrations.AlterField("outboxentry", "event_count", models.PositiveIntegerField()),
    ]
