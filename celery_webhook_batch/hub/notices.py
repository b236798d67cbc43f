"""Decides which mails a customer gets about an endpoint. A task of its own sends each."""

import logging
import time
from dataclasses import replace
from datetime import datetime, timedelta

from ..base.text import name_and_line
from ..runtime.children import is_in_a_worker
from ..runtime.messages import NOTIFY_TASK
from .context import Context
from .endpoint_record import EndpointRecord
from .health import for_customers

logger = logging.getLogger(__name__)

_DAY = timedelta(days=1)
#: Of those that say "is failing" or "works again". An odd number, so that the last word about an
#: endpoint that flaps is that it fails.
_MOST_IN_A_DAY = 3


def told(endpoint: EndpointRecord, *, failing: bool) -> EndpointRecord:
    """The endpoint as it is once its customer has that news, if they lack it and may get a mail."""
    if not endpoint.notify_email or bool(endpoint.is_told_failing) == failing:
        return endpoint
    now = time.time()
    recent = [then for then in endpoint.told_at or () if then > now - _DAY.total_seconds()]
    if len(recent) >= _MOST_IN_A_DAY:
        return endpoint
    return replace(endpoint, is_told_failing=failing, told_at=[*recent, now])


def told_of_set_aside(endpoint: EndpointRecord, now: datetime) -> EndpointRecord:
    """The same for events that were set aside, of which a customer hears once a day."""
    last = endpoint.set_aside_mailed_at
    if not endpoint.notify_email or (last and last > now - _DAY):
        return endpoint
    return replace(endpoint, set_aside_mailed_at=now)


def enqueue(hub: Context, app_id: str, kind: str, error: str = "") -> None:
    """`kind` is failing, recovered, set_aside or disabled."""
    runtime, arguments = hub.runtime, (app_id, kind, error and for_customers(error))
    if not is_in_a_worker():  # The caller does a worker's job itself, and there may be none.
        send(hub, *arguments)
        return
    try:
        with runtime.publisher.connection() as connection:
            runtime.celery_app.tasks[NOTIFY_TASK].apply_async(
                arguments, connection=connection, retry=False, queue=hub.settings.queue
            )
    except Exception as problem:
        _warn(app_id, problem)


def send(hub: Context, app_id: str, kind: str, error: str) -> None:
    try:
        for endpoint in hub.store.endpoints([app_id]):
            if endpoint.notify_email:
                hub.mail(endpoint, kind, error)
    except Exception as problem:
        _warn(app_id, problem)


def _warn(app_id: str, problem: Exception) -> None:
    logger.warning("Could not mail the notice about app %r: %s", app_id, name_and_line(problem))
