from django.apps import AppConfig, apps
from django.core import checks
from django.db.models.signals import post_delete

from ... import signals
from ...runtime import masking
from .checks import check_encryption, check_schemas, check_settings
from .signals import endpoint_disabled


class WebhookBatchConfig(AppConfig):
    name = "celery_webhook_batch.contrib.django"
    label = "webhook_batch"
    verbose_name = "Webhooks"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from . import incidents, notices, plugins, recording, syncing
        from .models import WebhookEndpoint
        from .models.endpoint import delivery_changed

        masking.mask_django_settings()
        plugins.install()
        signals.batch_delivered.connect(recording.record)
        signals.batch_failed.connect(recording.record)
        signals.app_failing.connect(incidents.on_failing)
        signals.app_recovered.connect(incidents.on_recovered)
        signals.events_set_aside.connect(notices.on_set_aside)
        endpoint_disabled.connect(notices.on_disabled)
        delivery_changed.connect(syncing.on_change)
        for model in apps.get_models():
            if issubclass(model, WebhookEndpoint):  # A proxy's deletions come under its own name.
                post_delete.connect(syncing.on_delete, sender=model)
        checks.register(check_settings)
        checks.register(check_schemas)
        checks.register(check_encryption, checks.Tags.security, deploy=True)
