from contextlib import suppress
from typing import Any

import django.utils.timezone
from django.db import migrations, models

from ....config.urls import parse_url


def fill_hosts(apps: Any, schema_editor: Any) -> None:
    model = apps.get_model("webhook_batch", "WebhookEndpoint")
    endpoints = model.objects.using(schema_editor.connection.alias)
    for pk, url in list(endpoints.values_list("pk", "url")):
        with suppress(ValueError):
            endpoints.filter(pk=pk).update(host=parse_url(url).authority)


class Migration(migrations.Migration):
    dependencies = [
        ("webhook_batch", "0004_history_to_event_log"),
    ]

    operations = [
        migrations.CreateModel(
            name="LimitedAction",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("digest", models.CharField(db_index=True, max_length=32)),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="webhookendpoint",
            name="disabled_by",
            field=models.CharField(
                choices=[("staff", "staff"), ("customer", "customer")],
                editable=False,
                max_length=8,
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="webhookendpoint",
            name="host",
            field=models.CharField(editable=False, max_length=270, null=True),
        ),
        migrations.AddField(
            model_name="webhookendpoint",
            name="notify_email",
            field=models.EmailField(
                blank=True, max_length=254, null=True, verbose_name="address for notices"
            ),
        ),
        migrations.AddField(
            model_name="webhookendpoint",
            name="set_aside_mailed_at",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.RunPython(
            fill_hosts, migrations.RunPython.noop, hints={"model_name": "webhookendpoint"}
        ),
    ]
