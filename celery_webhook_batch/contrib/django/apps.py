from django.apps import AppConfig, apps
from django.core import checks
from django.db.models.signals import post_delete, pre_delete

from ...runtime import hub_lookup, masking


class WebhookBatchConfig(AppConfig):
    name = "celery_webhook_batch.contrib.django"
    label = "webhook_batch"
    verbose_name = "Webhooks"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from .checks import check_encryption, check_routers, check_schemas, check_settings
        from .models.endpoint import WebhookEndpoint, before_delete, on_delete
        from .wiring import make_hub

        masking.mask_django_settings()
        hub_lookup.make_hub = make_hub
        for model in apps.get_models():
            # A proxy model sends these signals with its own class as the sender.
            if issubclass(model, WebhookEndpoint):
                pre_delete.connect(before_delete, sender=model)
                post_delete.connect(on_delete, sender=model)
        for check in (check_settings, check_schemas, check_routers):
            checks.register(check)
        checks.register(check_encryption, checks.Tags.security, deploy=True)
