"""Runs the application's code outside a Celery task as it would run inside one."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from celery import Celery

from .celery_apps import django_is_configured

T = TypeVar("T")


def _django_connections(*, opened: bool) -> list[Any]:
    """Return this thread's Django connections: all of them, or with `opened` only those in use."""
    if not django_is_configured():
        return []
    return list(sys.modules["django.db"].connections.all(initialized_only=opened))


class TaskContext:
    """Runs functions on any thread, inside the context that the application gives its tasks.

    Each call goes through the Celery app's task class, which may push a Flask context, for example.
    """

    def __init__(self, celery_app: Celery) -> None:
        self._celery_app = celery_app
        # The application's task class is where Flask pushes its application context.
        body = {"name": "celery_webhook_batch.user_code", "run": staticmethod(lambda call: call())}
        task_class: Any = type("UserCode", (celery_app.Task,), body)
        task_class.bind(celery_app)
        self._task = task_class()

    def as_task(self, function: Callable[[], T]) -> T:
        """Call a function in this thread as if it were a task's body, and return its result."""
        result: T = self._task(function)
        return result

    def enter_thread(self) -> None:
        """Set this thread's current Celery app, and make it bypass Django's connection pool."""
        self._celery_app.set_current()
        # Celery closes Django's pool around every task of a prefork child, even while another
        # thread uses it. So this thread's own copies of the connections bypass the pool.
        for connection in _django_connections(opened=False):
            options = dict(connection.settings_dict["OPTIONS"])
            if options.pop("pool", None):
                connection.settings_dict = {**connection.settings_dict, "OPTIONS": options}

    def call(self, function: Callable[[], T]) -> T:
        """Call a function as if in a task. Close this thread's Django connections if any failed."""
        try:
            return self.as_task(function)
        finally:
            if any(connection.errors_occurred for connection in _django_connections(opened=True)):
                self.release()

    def release(self) -> None:
        """Close the Django database connections that the current thread has opened."""
        for connection in _django_connections(opened=True):
            connection.errors_occurred = False
            with suppress(sys.modules["django.db"].Error):  # It may be broken already.
                connection.close()
