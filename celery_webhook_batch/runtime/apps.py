"""Finds the user's Celery app. This module alone uses Celery's private list of apps."""

import sys

from celery import Celery
from celery._state import _get_active_apps, get_current_app

from ..errors import ConfigurationError
from .conf import read, sends_webhooks


def _is_fallback(app: Celery) -> bool:
    """Celery makes such an app, with no settings, for any thread that has none of its own."""
    return bool(app.main == "default" and not app.set_as_current)


def all_apps() -> list[Celery]:
    return list(_get_active_apps())


def find_app() -> Celery:
    app = get_current_app()
    if not _is_fallback(app):
        return app
    candidates = [app for app in all_apps() if not _is_fallback(app)]
    if len(candidates) > 1:
        candidates = [app for app in candidates if sends_webhooks(app)]
    if not candidates and read(app):  # It has found a celeryconfig.py.
        return app
    if len(candidates) != 1:
        raise ConfigurationError(
            "Cannot tell which Celery app to use in this thread. Import the module that makes your "
            "app when the process starts (in Django, from the project's __init__.py), and call "
            "app.set_default() there."
        )
    return candidates[0]


def django_is_configured() -> bool:
    return "django.db" in sys.modules and bool(sys.modules["django.conf"].settings.configured)
