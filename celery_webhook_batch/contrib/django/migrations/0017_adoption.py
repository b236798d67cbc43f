"""Adds the table with which workers detect a copied database, and the console's admin entry."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("webhook_batch", "0016_key_index")]
    operations = [
        migrations.CreateModel(
            name="Adoption",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("token", models.CharField(max_length=32)),
                ("identity", models.TextField()),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Console",
            fields=[],
            options={
                "verbose_name": "console",
                "verbose_name_plural": "console",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("webhook_batch.adoption",),
        ),
    ]
