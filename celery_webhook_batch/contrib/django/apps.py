from django.apps import AppConfig
from django.core import checks

from ... import extension, signals
from .checks import check_settings


class WebhookBatchConfig(AppConfig):
    name = "celery_webhook_batch.contrib.django"
    label = "webhook_batch"
    verbose_name = "Webhooks"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from . import history
        from .plug import DjangoExtension

        extension.installed = DjangoExtension()
        signals.batch_delivered.connect(history.record)
        signals.batch_failed.connect(history.record)
        checks.register(check_settings)
