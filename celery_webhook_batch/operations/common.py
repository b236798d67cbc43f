"""Finds the runtime and the app that an operation is about."""

from celery import Celery

from ..base.encoding import AppId, clean_app_id
from ..runtime.actions import require_known
from ..runtime.celery_apps import find_celery_app
from ..runtime.core import Runtime, runtime_for


def runtime_of(celery_app: Celery | None) -> Runtime:
    return runtime_for(celery_app or find_celery_app())


def known_app(app_id: AppId, celery_app: Celery | None) -> tuple[Runtime, str]:
    runtime, name = runtime_of(celery_app), clean_app_id(app_id)
    require_known(runtime, name)
    return runtime, name
