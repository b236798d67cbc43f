"""Finds the runtime and the app that an operation is about."""

from celery import Celery

from ..base.encoding import AppId, clean_app_id
from ..delivery.routes import NO_ENDPOINT, ResolverFailed
from ..errors import UnknownApp
from ..runtime.celery_apps import find_celery_app
from ..runtime.core import Runtime, runtime_for


def runtime_of(celery_app: Celery | None) -> Runtime:
    return runtime_for(celery_app or find_celery_app())


def known_app(app_id: AppId, celery_app: Celery | None) -> tuple[Runtime, str]:
    """An app is known if anything is stored for it, or it has an endpoint."""
    runtime, name = runtime_of(celery_app), clean_app_id(app_id)
    inspection = runtime.inspection
    [stored] = inspection.statuses([name])
    if not (stored.bytes or stored.failing or inspection.attempts(name)):
        runtime.routes.check(name)
        if _has_no_endpoint(runtime, name):
            raise UnknownApp(f"App {name!r} has no endpoint, and nothing is stored for it.")
    return runtime, name


def _has_no_endpoint(runtime: Runtime, app_id: str) -> bool:
    try:
        route = runtime.user_context.as_task(lambda: runtime.routes.resolve(app_id))
    except ResolverFailed:
        return False
    return route.problem == NO_ENDPOINT
