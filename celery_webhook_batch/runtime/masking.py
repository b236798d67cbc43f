"""Keeps the secrets in this package's settings out of what Celery and Django print.

Both mask a setting whose name looks like a secret, but not a header's value or a token in a URL.
"""

import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from types import FunctionType
from typing import Any

from celery import Celery

from ..base.concealing import MASK, masked
from . import conf


def _masked(value: Any) -> Any:
    """Return a copy of a setting's value in which the strings are hidden from `repr`."""
    if isinstance(value, Mapping):
        return {key: _masked(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_masked, value))
    return masked(value)


class Sealed:
    """Wraps a secret setting in a worker's configuration, so that it is shown only as a mask.

    `celery inspect conf` sends strings and mappings as JSON, where a masked `repr` is no help. This
    wrapper is neither, but forwards the usual operations so that the application can still use it.
    """

    def __init__(self, value: Any) -> None:
        self.sealed_value = value

    def __repr__(self) -> str:
        return MASK

    def __str__(self) -> str:
        return str(self.sealed_value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "sealed_value":
            raise AttributeError(name)
        return getattr(self.sealed_value, name)

    def __getitem__(self, key: object) -> Any:
        return self.sealed_value[key]

    def __iter__(self) -> Iterator[Any]:
        yield from self.sealed_value

    def __contains__(self, item: object) -> bool:
        return item in self.sealed_value

    def __len__(self) -> int:
        return len(self.sealed_value)

    def __bool__(self) -> bool:
        return bool(self.sealed_value)

    def __eq__(self, other: object) -> bool:
        return bool(self.sealed_value == other)

    def __call__(self, *arguments: Any) -> Any:
        return self.sealed_value(*arguments)


def _may_hold_a_secret(name: str) -> bool:
    from ..config.settings import PUBLIC

    return name not in PUBLIC


def mask_celery_settings(celery_app: Celery, *, seal: bool = False) -> None:
    """Replace the Celery app's secret webhook settings with values whose `repr` hides them.

    With `seal`, also wrap each value in `Sealed`, which hides it from `celery inspect conf`.
    """
    mask_django_settings()
    values = conf.read(celery_app)
    for key, name in conf.spellings(celery_app).items():
        # Leave a function alone: it prints no secret, and a copy of a lambda could not be passed to
        # a spawned child.
        is_safe = isinstance(celery_app.conf.get(key), Sealed | FunctionType)
        if _may_hold_a_secret(name) and not is_safe:
            hidden = _masked(values[name])
            # Write only if needed: a copy in Celery's configuration would hide later changes to
            # Django's settings.
            if seal or repr(hidden) != repr(celery_app.conf.get(key)):
                celery_app.conf[key] = Sealed(hidden) if seal else hidden


def mask_django_settings(**_: object) -> None:
    """Replace Django's secret webhook settings, if loaded, with values whose `repr` hides them."""
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    if settings is None or not settings.configured:
        return
    for key in dir(settings):
        name = key.partition("WEBHOOK_BATCH_")[2]
        if name and _may_hold_a_secret(name.lower()):
            setattr(settings, key, _masked(getattr(settings, key)))


def watch_django_settings() -> None:
    """Mask the secrets in Django's settings now or, if not loaded yet, before the first request."""
    mask_django_settings()
    if "django.conf" in sys.modules:
        _connect_django_signals()
    elif _OnImportOfHandlers not in sys.meta_path:
        sys.meta_path.insert(0, _OnImportOfHandlers)


class _OnImportOfHandlers:
    """An import hook that arranges for the secrets in Django's settings to be masked.

    When Django imports its request handlers, the hook connects the masking functions to Django's
    signals. The hook only watches imports, and loads no module. Waiting for that import means that
    Django is never imported into an application that has it installed but does not use it.
    """

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "django.core.handlers.base":
            _connect_django_signals()


def _connect_django_signals() -> None:
    signals = import_module("django.core.signals")
    signals.request_started.connect(_mask_once)
    signals.setting_changed.connect(mask_django_settings)


def _mask_once(signal: Any, **_: object) -> None:
    mask_django_settings()
    signal.disconnect(_mask_once)
