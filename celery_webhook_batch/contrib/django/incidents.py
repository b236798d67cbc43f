"""Notes since when an endpoint fails, and disables one that has failed for `history_days`."""

import logging
from datetime import timedelta
from typing import Any

from django.utils import timezone

from ...runtime.core import Runtime
from . import notices
from .models import WebhookEndpoint
from .models.endpoint import ENDPOINT_APP_ID, endpoints
from .signals import endpoint_disabled

logger = logging.getLogger(__name__)


def on_failing(app_id: str, error: str, **_: Any) -> None:
    healthy = endpoints().filter(app_id=app_id, failing_since=None)
    if ENDPOINT_APP_ID.fullmatch(app_id) and healthy.update(failing_since=timezone.now()):
        notices.mail("failing", app_id, error)


def on_recovered(app_id: str, **_: Any) -> None:
    failing = endpoints().filter(app_id=app_id).exclude(failing_since=None)
    if ENDPOINT_APP_ID.fullmatch(app_id) and failing.update(failing_since=None):
        notices.mail("recovered", app_id)


def disable_the_dead(runtime: Runtime) -> None:
    days = runtime.settings.history_days
    running = endpoints().filter(enabled=True, paused_by=None)
    overdue = running.filter(failing_since__lt=timezone.now() - timedelta(days=days))
    for status in runtime.inspection.statuses(list(overdue.values_list("app_id", flat=True)[:100])):
        endpoint = overdue.filter(app_id=status.app_id)
        if not status.attempts:  # Redis has lost the incident, and with it the news of its end.
            endpoint.update(failing_since=None)
            continue
        reason = f"It failed for {days} days. The last error was: {status.last_error}"
        if endpoint.update(enabled=False, disabled_reason=reason):
            logger.error("Disabled the endpoint of app %r. %s", status.app_id, reason)
            disabled = endpoints().get(app_id=status.app_id)
            endpoint_disabled.send_robust(WebhookEndpoint, endpoint=disabled, reason=reason)
