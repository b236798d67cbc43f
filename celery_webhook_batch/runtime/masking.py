"""Keeps our settings' secrets out of what Celery and Django print.

Both mask a key that is named like a secret, but not a header's value or a token in a URL.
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
    if isinstance(value, Mapping):
        return {key: _masked(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_masked, value))
    return masked(value)


class Sealed:
    """Stands for a value in a worker's configuration, and still serves users' code.

    `celery inspect conf` sends strings and mappings as JSON, where a masked `repr` is no help.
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
    mask_django_settings()
    values = conf.read(celery_app)
    for key, name in conf.spellings(celery_app).items():
        # A function shows nothing, and a spawned child could not be given a copy of a lambda.
        is_safe = isinstance(celery_app.conf.get(key), Sealed | FunctionType)
        if _may_hold_a_secret(name) and not is_safe:
            hidden = _masked(values[name])
            # A copy in Celery's configuration would hide later changes to Django's settings.
            if seal or repr(hidden) != repr(celery_app.conf.get(key)):
                celery_app.conf[key] = Sealed(hidden) if seal else hidden


def mask_django_settings(**_: object) -> None:
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    if settings is None or not settings.configured:
        return
    for key in dir(settings):
        name = key.partition("WEBHOOK_BATCH_")[2]
        if name and _may_hold_a_secret(name.lower()):
            setattr(settings, key, _masked(getattr(settings, key)))


def watch_django_settings() -> None:
    """Mask them now or, if Django has yet to load them, before it serves its first request."""
    mask_django_settings()
    if "django.conf" in sys.modules:
        _connect()
    elif _OnImportOfHandlers not in sys.meta_path:
        sys.meta_path.insert(0, _OnImportOfHandlers)


class _OnImportOfHandlers:
    """A finder that finds nothing. A project may have Django installed and not use it."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "django.core.handlers.base":
            _connect()


def _connect() -> None:
    signals = import_module("django.core.signals")
    signals.request_started.connect(_mask_once)
    signals.setting_changed.connect(mask_django_settings)


def _mask_once(signal: Any, **_: object) -> None:
    mask_django_settings()
    signal.disconnect(_mask_once)
