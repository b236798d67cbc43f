"""Finds our settings in a Celery app's configuration, however they are spelled."""

import re

from celery import Celery


def spellings(app: Celery) -> dict[str, str]:
    """From each of our keys, as the user wrote it, to the setting's own name."""
    app.conf.get("broker_url")  # keys() is complete only after a get().
    namespace = re.escape((app.namespace or "celery").rstrip("_"))
    ours = re.compile(f"(?:{namespace}_|celery_)?webhook_batch_(.+)", re.IGNORECASE)
    matches = (ours.fullmatch(key) for key in list(app.conf.keys()) if isinstance(key, str))
    return {match[0]: match[1].lower() for match in matches if match}


def read(app: Celery) -> dict[str, object]:
    values = {}
    for key, name in spellings(app).items():
        # Celery's own lookup first, since it knows which source overrides which.
        value = app.conf.get(f"webhook_batch_{name}", app.conf.get(key))
        values[name] = getattr(value, "sealed_value", value)  # See `masking`.
    return values


def has_settings_in_own_namespace(app: Celery) -> bool:
    """Apps that share Django's settings under different namespaces all see `CELERY_` names."""
    own = ("webhook_batch_", f"{(app.namespace or 'celery').rstrip('_').lower()}_")
    return any(key.lower().startswith(own) for key in spellings(app))
