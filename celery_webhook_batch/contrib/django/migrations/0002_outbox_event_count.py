from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("webhook_batch", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="outboxentry",
            name="event_count",
            field=models.PositiveIntegerField(null=True),
        ),
    ]
