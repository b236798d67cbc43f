"""Finds our settings in a Celery app's configuration, however they are spelled."""

import re

from celery import Celery


def spellings(celery_app: Celery) -> dict[str, str]:
    """From each of our keys, as the user wrote it, to the setting's own name."""
    celery_app.conf.get("broker_url")  # keys() is complete only after a get().
    namespace = re.escape((celery_app.namespace or "celery").rstrip("_"))
    ours = re.compile(f"(?:{namespace}_|celery_)?webhook_batch_(.+)", re.IGNORECASE)
    matches = (ours.fullmatch(key) for key in list(celery_app.conf.keys()) if isinstance(key, str))
    return {match[0]: match[1].lower() for match in matches if match}


def read(celery_app: Celery) -> dict[str, object]:
    values = {}
    for key, name in spellings(celery_app).items():
        # Celery's own lookup first, since it knows which source overrides which.
        value = celery_app.conf.get(f"webhook_batch_{name}", celery_app.conf.get(key))
        values[name] = getattr(value, "sealed_value", value)  # See `masking`.
    return values


def has_settings_in_own_namespace(celery_app: Celery) -> bool:
    """Celery apps that read Django's settings all see `CELERY_` names, in any namespace."""
    own = ("webhook_batch_", f"{(celery_app.namespace or 'celery').rstrip('_').lower()}_")
    return any(key.lower().startswith(own) for key in spellings(celery_app))
