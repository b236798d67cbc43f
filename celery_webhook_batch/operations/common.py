"""Finds the runtime (this package's state for one Celery app) that an operation works on."""

from celery import Celery

from ..base.encoding import AppId, clean_app_id
from ..runtime.actions import require_known
from ..runtime.celery_apps import find_celery_app
from ..runtime.core import Runtime, runtime_for


def runtime_of(celery_app: Celery | None) -> Runtime:
    """Return the `Runtime` that holds a Celery app's webhook settings and connections.

    If `celery_app` is `None`, the Celery app that is set up for webhooks is used.
    """
    return runtime_for(celery_app or find_celery_app())


def known_endpoint(app_id: AppId, celery_app: Celery | None) -> tuple[Runtime, str]:
    """Return (the Celery app's runtime, the normalised app id) for an operation on an endpoint.

    Raises `UnknownApp` if the app id has no endpoint and Redis holds nothing for it.
    """
    runtime, clean_id = runtime_of(celery_app), clean_app_id(app_id)
    require_known(runtime, clean_id)
    return runtime, clean_id
