from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("webhook_batch", "0006_credentials")]

    operations = [
        migrations.AddField(
            model_name="delivery", name="is_replay", field=models.BooleanField(null=True)
        ),
    ]
