"""This package's settings and hub in the Django project."""

from typing import cast

from ...config.settings import Settings
from ...hub.core import Hub
from ...runtime.celery_apps import find_celery_app
from ...runtime.core import runtime_for


def webhook_settings() -> Settings:
    return runtime_for(find_celery_app()).settings


def current_hub() -> Hub:
    return cast(Hub, runtime_for(find_celery_app()).hub)
