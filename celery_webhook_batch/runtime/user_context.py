"""Runs the project's code outside a task as it would run inside one."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from celery import Celery

from .celery_apps import django_is_configured

T = TypeVar("T")


def _django_connections(*, opened: bool) -> list[Any]:
    if not django_is_configured():
        return []
    return list(sys.modules["django.db"].connections.all(initialized_only=opened))


class TaskContext:
    def __init__(self, celery_app: Celery) -> None:
        self._celery_app = celery_app
        # The project's task class is where Flask pushes its application context.
        body = {"name": "celery_webhook_batch.user_code", "run": staticmethod(lambda call: call())}
        task_class: Any = type("UserCode", (celery_app.Task,), body)
        task_class.bind(celery_app)
        self._task = task_class()

    def as_task(self, function: Callable[[], T]) -> T:
        """In the caller's own thread."""
        result: T = self._task(function)
        return result

    def enter_thread(self) -> None:
        self._celery_app.set_current()
        # Celery closes Django's pool around every task of a prefork child, even while another
        # thread uses it. So this thread's own copies of the connections bypass the pool.
        for connection in _django_connections(opened=False):
            options = dict(connection.settings_dict["OPTIONS"])
            if options.pop("pool", None):
                connection.settings_dict = {**connection.settings_dict, "OPTIONS": options}

    def call(self, function: Callable[[], T]) -> T:
        try:
            return self.as_task(function)
        finally:
            if any(one.errors_occurred for one in _django_connections(opened=True)):
                self.release()

    def release(self) -> None:
        for connection in _django_connections(opened=True):
            connection.errors_occurred = False
            with suppress(sys.modules["django.db"].Error):  # It may be broken already.
                connection.close()
