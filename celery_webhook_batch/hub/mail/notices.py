"""Decides which mails a customer gets about an endpoint. Each is a row until it has been sent."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Literal, NamedTuple

from ...base.language import speaking
from ...base.text import name_and_line, printable
from ...delivery.hub_protocol import Caller
from ...delivery.policy import backoff
from ...errors import DatabaseUnavailable
from ..context import HubContext
from ..endpoints.record import EndpointRecord
from ..records import Notice
from ..tenants import languages
from . import mails

logger = logging.getLogger(__name__)

_DAY = timedelta(days=1)
#: Of those that say "is failing" or "works again". An odd number, so that the last word about an
#: endpoint that flaps is that it fails.
_MOST_IN_A_DAY = 3
#: If the process that took a mail has said nothing by then, it is due again.
_LEASE = timedelta(minutes=5)
#: With the default `retry_base`, a mail is tried for about a day.
_MOST_TRIES, _LONGEST_WAIT = 40, 3600
#: An endpoint's mails of these kinds go in their order.
_PAIR = ("failing", "recovered")

_Result = Literal["sent", "dropped", "later"]


class _Taken(NamedTuple):
    notice: Notice
    endpoint: EndpointRecord | None
    #: An earlier mail must go first.
    is_behind: bool
    #: How many of the endpoint's events are.
    set_aside: int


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
    notice = partial(Notice, new.app_id, address=new.notify_email or "")
    if new.told_at != old.told_at:
        yield notice("failing" if new.is_told_failing else "recovered", error=new.last_error or "")
    if new.set_aside_mailed_at != old.set_aside_mailed_at:
        yield notice("set_aside", error=printable(set_aside_for))
    if new.notify_email and new.disabled_reason and not old.disabled_reason:
        yield notice("disabled")


def add(hub: HubContext, notices: Iterable[Notice]) -> None:
    """In the transaction that changes their endpoints, so that none is lost."""
    if some := list(notices):
        hub.store.add_notices(some)
        hub.store.after_commit(partial(setattr, hub, "has_notices", True))


def look_for_due(hub: HubContext) -> None:
    hub.has_notices |= hub.store.has_notices(hub.store.now())


def send_due(hub: HubContext, with_database: Caller, must_stop: Callable[[], bool]) -> None:
    """`with_database` calls a function where it may use the database."""
    hub.has_notices, due_by = False, hub.store.now()
    try:
        while not must_stop() and (taken := with_database(partial(_take, hub, due_by))):
            with_database(partial(_finish, hub, taken.notice, _send(hub, taken)))
    except DatabaseUnavailable as error:
        logger.warning("Mails to customers wait for a later recovery. %s", error)


def _take(hub: HubContext, due_by: datetime) -> _Taken | None:
    with hub.translating_errors():
        if (notice := hub.store.take_notice(due_by, hub.store.now() + _LEASE)) is None:
            return None
        is_behind = notice.kind in _PAIR and any(one.id < notice.id for one in _pairs(hub, notice))
        endpoint = next(iter(hub.store.endpoints([notice.app_id])), None)
        tally = hub.store.tallies([notice.app_id] if notice.kind == "recovered" else [])
        return _Taken(notice, endpoint, is_behind, sum(one.set_aside for one in tally.values()))


def _pairs(hub: HubContext, notice: Notice) -> list[Notice]:
    return [one for one in hub.store.notices_of(notice.app_id) if one.kind in _PAIR]


def _send(hub: HubContext, taken: _Taken) -> _Result:
    notice, endpoint, is_behind, set_aside = taken
    if is_behind:
        return "later"
    if not endpoint or endpoint.notify_email != notice.address:
        return "dropped"
    if notice.tries and _is_stale(notice, endpoint):
        return "dropped"
    try:
        with speaking(languages.choose(hub.settings, [endpoint.notify_language, hub.language])):
            hub.mail(endpoint, mails.compose(hub.settings, endpoint, notice, set_aside))
    except Exception as problem:
        # "Is failing" is kept while it is true, or "works again" could come without it.
        is_last = notice.tries + 1 >= _MOST_TRIES and notice.kind != "failing"
        logger.warning(
            "Could not mail the notice about app %r: %s. %s",
            *(notice.app_id, name_and_line(problem)),
            "It is given up." if is_last else "It will be tried again.",
        )
        return "dropped" if is_last else "later"
    return "sent"


def _is_stale(notice: Notice, endpoint: EndpointRecord) -> bool:
    """A mail that is tried again must still be true."""
    is_failing = bool(endpoint.is_told_failing)
    stale = {"failing": not is_failing, "recovered": is_failing, "disabled": endpoint.enabled}
    return stale.get(notice.kind, False)


def _finish(hub: HubContext, notice: Notice, result: _Result) -> None:
    store = hub.store
    wait = timedelta(seconds=backoff(notice.tries + 1, hub.settings.retry_base, _LONGEST_WAIT))
    wait = _DAY if notice.tries >= _MOST_TRIES else wait
    with hub.translating_errors():
        if result == "dropped" and notice.kind == "failing":  # Its "works again" goes with it.
            following = next((one for one in _pairs(hub, notice) if one.id > notice.id), None)
            if following and following.kind == "recovered":
                store.finish_notice(following, None)
        store.finish_notice(notice, store.now() + wait if result == "later" else None)
