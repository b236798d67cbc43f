"""Access to this package's settings from the Django app."""

from ...config.settings import Settings
from ...runtime.celery_apps import find_celery_app
from ...runtime.core import runtime_for


def webhook_settings() -> Settings:
    return runtime_for(find_celery_app()).settings
