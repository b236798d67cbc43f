from django.db import migrations, models

import celery_webhook_batch.config.secrets


class Migration(migrations.Migration):
    dependencies = [
        ("webhook_batch", "0005_portal"),
    ]

    operations = [
        migrations.AddField(
            model_name="webhookendpoint",
            name="creation_digest",
            field=models.CharField(editable=False, max_length=32, null=True, unique=True),
        ),
        migrations.AddField(
            model_name="webhookendpoint",
            name="client_cert",
            field=models.TextField(blank=True, null=True, verbose_name="client certificate"),
        ),
        migrations.AddField(
            model_name="webhookendpoint",
            name="oauth2",
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="webhookevent",
            name="span",
            field=models.CharField(blank=True, default="", max_length=48),
        ),
        migrations.AlterField(
            model_name="webhookendpoint",
            name="secret",
            field=models.TextField(
                default=celery_webhook_batch.config.secrets.generate_secret,
                editable=False,
                max_length=255,
            ),
        ),
        migrations.AlterField(
            model_name="webhookendpoint",
            name="url",
            field=models.TextField(max_length=2048, verbose_name="URL"),
        ),
    ]
