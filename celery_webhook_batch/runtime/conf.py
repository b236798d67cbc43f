"""Finds our settings in a Celery app's configuration, however they are spelled."""

import re
from collections.abc import Iterator
from typing import Any

from celery import Celery


class Hidden:
    """Stands for a value that `celery inspect conf` must not show, and still serves users' code.

    It is not a `Mapping`, since Celery would then look inside.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return "<hidden>"

    def __getattr__(self, name: str) -> Any:
        if name not in ("get", "items", "keys", "values"):
            raise AttributeError(name)
        return getattr(self.value, name)

    def __getitem__(self, key: object) -> Any:
        return self.value[key]

    def __iter__(self) -> Iterator[Any]:
        yield from self.value

    def __len__(self) -> int:
        return len(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __call__(self, app_id: str) -> Any:
        return self.value(app_id)


def _spellings(app: Celery) -> dict[str, str]:
    """From each of our keys, as the user wrote it, to the setting's own name."""
    app.conf.get("broker_url")  # keys() is complete only after a get().
    namespace = re.escape((app.namespace or "celery").rstrip("_"))
    ours = re.compile(f"(?:{namespace}_|celery_)?webhook_batch_(.+)", re.IGNORECASE)
    matches = (ours.fullmatch(key) for key in list(app.conf.keys()) if isinstance(key, str))
    return {match[0]: match[1].lower() for match in matches if match}


def read(app: Celery) -> dict[str, object]:
    values = {}
    for key, name in _spellings(app).items():
        # Celery's own lookup first, since it knows which source overrides which.
        value = app.conf.get(f"webhook_batch_{name}", app.conf.get(key))
        values[name] = value.value if isinstance(value, Hidden) else value
    return values


def hide_secrets(app: Celery) -> None:
    """`inspect conf` masks keys named like a secret, but not headers or credentials in URLs."""
    from ..settings import PUBLIC

    values = read(app)
    for key, name in _spellings(app).items():
        if name not in PUBLIC:
            app.conf[key] = Hidden(values[name])


def has_settings_in_own_namespace(app: Celery) -> bool:
    """Apps that share Django's settings under different namespaces all see `CELERY_` names."""
    own = ("webhook_batch_", f"{(app.namespace or 'celery').rstrip('_').lower()}_")
    return any(key.lower().startswith(own) for key in _spellings(app))
