"""Finds this package's settings in a Celery app's configuration, in any case or namespace."""

import re

from celery import Celery


def spellings(celery_app: Celery) -> dict[str, str]:
    """Return a mapping from each webhook setting's key, as the user wrote it, to its short name.

    For example, `CELERY_WEBHOOK_BATCH_DELAY` maps to `delay`.
    """
    celery_app.conf.get("broker_url")  # keys() is complete only after a get().
    namespace = re.escape((celery_app.namespace or "celery").rstrip("_"))
    pattern = re.compile(f"(?:{namespace}_|celery_)?webhook_batch_(.+)", re.IGNORECASE)
    matches = (
        pattern.fullmatch(key) for key in list(celery_app.conf.keys()) if isinstance(key, str)
    )
    return {match[0]: match[1].lower() for match in matches if match}


def read(celery_app: Celery) -> dict[str, object]:
    """Return the Celery app's `webhook_batch_*` settings, keyed by name without that prefix."""
    values = {}
    for key, name in spellings(celery_app).items():
        # Celery's own lookup first, since it knows which source overrides which.
        value = celery_app.conf.get(f"webhook_batch_{name}", celery_app.conf.get(key))
        values[name] = getattr(value, "sealed_value", value)  # Unwrap a `masking.Sealed`.
    return values


def has_settings_in_own_namespace(celery_app: Celery) -> bool:
    """Return whether the Celery app has a webhook setting that is meant for this very app.

    A setting counts if its key starts with `webhook_batch_`, or with the app's own namespace
    (`CELERY_` by default). Other keys prove little, because every Celery app that reads Django's
    settings sees the `CELERY_` keys, whatever its own namespace is.
    """
    prefixes = ("webhook_batch_", f"{(celery_app.namespace or 'celery').rstrip('_').lower()}_")
    return any(key.lower().startswith(prefixes) for key in spellings(celery_app))
