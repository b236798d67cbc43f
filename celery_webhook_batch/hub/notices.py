"""Decides which mails a customer gets about an endpoint. Each is a row until it has been sent."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from ..base.text import name_and_line
from ..delivery.hub import Caller
from ..delivery.policy import backoff
from ..errors import DatabaseUnavailable
from .attempt_errors import for_customers
from .context import Context
from .endpoint_record import EndpointRecord
from .records import Notice

logger = logging.getLogger(__name__)

_DAY = timedelta(days=1)
#: Of those that say "is failing" or "works again". An odd number, so that the last word about an
#: endpoint that flaps is that it fails.
_MOST_IN_A_DAY = 3
#: If the process that took a mail has said nothing by then, it is due again.
_LEASE = timedelta(minutes=5)
#: With the default `retry_base`, a mail is tried for about a day.
_MOST_TRIES, _LONGEST_WAIT = 40, 3600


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


def owed(old: EndpointRecord, new: EndpointRecord, set_aside_for: str) -> Iterator[Notice]:
    """The mails that this change to an endpoint's record promises."""
    if new.told_at != old.told_at:
        kind = "failing" if new.is_told_failing else "recovered"
        yield Notice(new.app_id, kind, new.last_error or "")
    if new.set_aside_mailed_at != old.set_aside_mailed_at:
        yield Notice(new.app_id, "set_aside", set_aside_for)
    if new.notify_email and new.disabled_reason and not old.disabled_reason:
        yield Notice(new.app_id, "disabled")


def add(hub: Context, notices: Iterable[Notice]) -> None:
    """In the transaction that changes their endpoints, so that none is lost."""
    if some := [one._replace(error=one.error and for_customers(one.error)) for one in notices]:
        hub.store.add_notices(some)
        hub.store.after_commit(partial(setattr, hub, "has_notices", True))


def look_for_due(hub: Context) -> None:
    hub.has_notices |= hub.store.has_notices(hub.store.now())


def send_due(hub: Context, with_database: Caller, must_stop: Callable[[], bool]) -> None:
    """`with_database` calls a function where it may use the database."""
    hub.has_notices, due_by = False, hub.store.now()
    try:
        while not must_stop() and (taken := with_database(partial(_take, hub, due_by))):
            notice, endpoint = taken
            with_database(partial(_finish, hub, notice, is_done=_send(hub, notice, endpoint)))
    except DatabaseUnavailable as error:
        logger.warning("Mails to customers wait for a later recovery. %s", error)


def _take(hub: Context, due_by: datetime) -> tuple[Notice, EndpointRecord | None] | None:
    with hub.reaching():
        notice = hub.store.take_notice(due_by, hub.store.now() + _LEASE)
        return notice and (notice, next(iter(hub.store.endpoints([notice.app_id])), None))


def _send(hub: Context, notice: Notice, endpoint: EndpointRecord | None) -> bool:
    """Whether that was its last try."""
    if not (endpoint and endpoint.notify_email) or (notice.tries and _is_stale(notice, endpoint)):
        return True
    try:
        hub.mail(endpoint, notice.kind, notice.error)
    except Exception as problem:
        is_last = notice.tries + 1 >= _MOST_TRIES
        logger.warning(
            "Could not mail the notice about app %r: %s. %s",
            *(notice.app_id, name_and_line(problem)),
            "It is given up." if is_last else "It will be tried again.",
        )
        return is_last
    return True


def _is_stale(notice: Notice, endpoint: EndpointRecord) -> bool:
    """A mail that is tried again must not come after a later one that says the opposite."""
    is_failing = bool(endpoint.is_told_failing)
    stale = {"failing": not is_failing, "recovered": is_failing, "disabled": endpoint.enabled}
    return stale.get(notice.kind, False)


def _finish(hub: Context, notice: Notice, *, is_done: bool) -> None:
    wait = timedelta(seconds=backoff(notice.tries + 1, hub.settings.retry_base, _LONGEST_WAIT))
    with hub.reaching():
        hub.store.finish_notice(notice, None if is_done else hub.store.now() + wait)
