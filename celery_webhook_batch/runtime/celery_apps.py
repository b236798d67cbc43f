"""Finds the Celery app that is set up for webhooks.

Celery's current app will not do: any `Celery(...)` becomes the current one, even a client for
another service's broker. This is the only module that uses Celery's private `_state`.
"""

import sys

from celery import Celery, _state

from ..errors import ConfigurationError
from . import conf, hub_lookup

_CHOICE_ATTRIBUTE = "webhook_batch_choice"


def django_is_configured() -> bool:
    return "django.db" in sys.modules and bool(sys.modules["django.conf"].settings.configured)


def all_celery_apps() -> list[Celery]:
    return list(_state._apps)


def find_celery_app(current: Celery | None = None) -> Celery:
    """Return the Celery app that sends webhooks, judged by the settings of all Celery apps.

    `current` defaults to Celery's current app. Another app is chosen if it shows more signs of
    being set up for webhooks. Raises `ConfigurationError` if the choice is unclear.
    """
    current = current or _state.get_current_app()
    # Choosing reads every Celery app's settings, so the choice is kept until those apps change.
    # They are compared as weak references: their number would miss one that replaced another.
    apps_now = (_state.default_app, _state._apps.data)
    apps_then, chosen = vars(current).get(_CHOICE_ATTRIBUTE, (None, None))
    if apps_then != apps_now:
        chosen = _choose(current)
        vars(current)[_CHOICE_ATTRIBUTE] = ((_state.default_app, set(_state._apps.data)), chosen)
    return chosen


def sends_webhooks(celery_app: Celery) -> bool:
    """Return whether this Celery app is set up to send webhooks.

    The answer is False for an app that only publishes tasks to another service's broker. It is also
    False for an app that uses this package only for fast delete (removing queued Celery tasks).
    """
    if hub_lookup.make_hub:
        return find_celery_app(celery_app) is celery_app
    values = conf.read(celery_app)
    return any(values.get(name) is not None for name in ("endpoints", "database"))


def _is_fallback(celery_app: Celery) -> bool:
    """Return whether this is the default app that Celery makes for a thread that has no app."""
    return bool(celery_app.main == "default" and not celery_app.set_as_current)


def _reads_django_settings(celery_app: Celery) -> bool:
    source = getattr(celery_app.loader.conf, "obj", None)
    return "django.conf" in sys.modules and source is sys.modules["django.conf"].settings


def _signs(celery_app: Celery) -> tuple[bool, ...]:
    """Return a boolean for each hint that a Celery app should send webhooks, strongest first."""
    return (
        conf.has_settings_in_own_namespace(celery_app),
        bool(conf.read(celery_app)),
        "celery_webhook_batch" in (*celery_app.conf.imports, *celery_app.conf.include),
        _reads_django_settings(celery_app),
        _reads_django_settings(celery_app)
        and (celery_app.namespace or "CELERY").upper().startswith("CELERY"),
    )


def _choose(current: Celery) -> Celery:
    apps = [celery_app for celery_app in all_celery_apps() if not _is_fallback(celery_app)]
    if not apps and conf.read(current):  # The fallback app has found a celeryconfig.py.
        return current
    if len(apps) == 1:
        return apps[0]
    signs = {celery_app: _signs(celery_app) for celery_app in apps}
    strongest = max(signs.values(), default=())
    if any(strongest):
        # Keep the current app if it was given webhook settings directly, as in a test.
        if current in signs and signs[current][0] and not _reads_django_settings(current):
            return current
        likeliest = [celery_app for celery_app in apps if signs[celery_app] == strongest]
        for celery_app in (_state.default_app, current):
            if celery_app in likeliest:
                return celery_app
        if len(likeliest) == 1:
            return likeliest[0]
    raise ConfigurationError(
        "Cannot tell which Celery app sends webhooks. Import the module that makes it when the "
        "process starts (in Django, from the project's __init__.py), add "
        '"celery_webhook_batch" to its imports, and call app.set_default() there.'
    )
