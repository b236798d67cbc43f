from django.apps import AppConfig


class ShopConfig(AppConfig):
    name = "shop"

    def ready(self):
        from . import webhooks  # noqa: F401 - connects the signals and the watch
