from django.apps import AppConfig, apps
from django.core import checks
from django.db.models.signals import post_delete

from ... import signals
from ...config import extension
from ...runtime import masking
from .checks import check_schemas, check_settings


class WebhookBatchConfig(AppConfig):
    name = "celery_webhook_batch.contrib.django"
    label = "webhook_batch"
    verbose_name = "Webhooks"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from . import history, syncing
        from .models import WebhookEndpoint
        from .plug import DjangoExtension

        masking.mask_django_settings()
        extension.installed = DjangoExtension()
        signals.batch_delivered.connect(history.record)
        signals.batch_failed.connect(history.record)
        for model in apps.get_models():
            if issubclass(model, WebhookEndpoint):  # A proxy's deletions come under its own name.
                post_delete.connect(syncing.on_delete, sender=model)
        checks.register(check_settings)
        checks.register(check_schemas)
