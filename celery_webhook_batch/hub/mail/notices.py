"""Decides which mails a customer gets about an endpoint, and sends them.

A notice is the database row of a mail that has not been sent yet. It is written in the transaction
that changes the endpoint, and deleted once the mail is sent or given up.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Literal, NamedTuple

from ...base.language import using_language
from ...base.text import name_and_line, printable
from ...delivery.hub_protocol import DatabaseCaller
from ...delivery.policy import backoff
from ...errors import BufferUnavailable, DatabaseUnavailable
from .. import adoption
from ..context import HubContext
from ..endpoints.record import EndpointRecord
from ..records import Notice
from ..tenants import languages
from . import mails

logger = logging.getLogger(__name__)

_DAY = timedelta(days=1)
#: The most "is failing" and "works again" mails about one endpoint in a day, counted together. The
#: number is odd, so that the last mail about an endpoint that flaps says that it is failing.
_MAX_MAILS_PER_DAY = 3
#: A claimed notice is due again after this time, unless its process has reported a result.
_LEASE = timedelta(minutes=5)
#: With the default `retry_base`, a mail is tried for about a day.
_MAX_TRIES, _LONGEST_WAIT = 40, 3600
#: An endpoint's mails of these two kinds are sent in the order in which they were queued.
_ORDERED_KINDS = ("failing", "recovered")

_SendResult = Literal["sent", "dropped", "later", "held"]


class _ClaimedNotice(NamedTuple):
    """A queued mail that this process has reserved, with the data that is needed to send it."""

    notice: Notice
    endpoint: EndpointRecord | None
    #: Whether an earlier mail about the same endpoint must be sent first.
    is_behind: bool
    #: How many of the endpoint's events are set aside. Counted only for a "works again" mail.
    set_aside: int


def mark_failure_mail(endpoint: EndpointRecord, *, failing: bool) -> EndpointRecord:
    """Return a copy of the endpoint's record, marked as needing a mail about its health.

    The mail says "is failing" if `failing` is true, and "works again" otherwise. Nothing is sent
    here: `for_change` later finds the mark by comparing the old and new records.

    The record is returned unchanged if the endpoint has no `notify_email`, if the last mail said
    the same, or if the daily limit on mails is reached.
    """
    if not endpoint.notify_email or bool(endpoint.is_told_failing) == failing:
        return endpoint
    now = time.time()
    recent = [sent_at for sent_at in endpoint.told_at or () if sent_at > now - _DAY.total_seconds()]
    if len(recent) >= _MAX_MAILS_PER_DAY:
        return endpoint
    return replace(endpoint, is_told_failing=failing, told_at=[*recent, now])


def mark_set_aside_mail(endpoint: EndpointRecord, now: datetime) -> EndpointRecord:
    """Return a copy of the endpoint's record, marked as needing a mail about new dead letters.

    The record is returned unchanged if the endpoint has no `notify_email`, or had such a mail
    within the last day.
    """
    last = endpoint.set_aside_mailed_at
    if not endpoint.notify_email or (last and last > now - _DAY):
        return endpoint
    return replace(endpoint, set_aside_mailed_at=now)


def for_change(old: EndpointRecord, new: EndpointRecord, set_aside_for: str) -> Iterator[Notice]:
    """Compare an endpoint's old and new records, and yield a `Notice` for each mail to send.

    If events have just been set aside as dead letters, `set_aside_for` is the error that caused it.
    """
    notice = partial(Notice, new.app_id, address=new.notify_email or "")
    if new.told_at != old.told_at:
        yield notice("failing" if new.is_told_failing else "recovered", error=new.last_error or "")
    if new.set_aside_mailed_at != old.set_aside_mailed_at:
        yield notice("set_aside", error=printable(set_aside_for))
    if new.notify_email and new.disabled_reason and not old.disabled_reason:
        yield notice("disabled")


def enqueue(hub: HubContext, notices: Iterable[Notice]) -> None:
    """Store notices, so that a worker sends their mails.

    Call this in the transaction that changes their endpoints, so that no mail is lost.
    """
    if new_notices := list(notices):
        hub.store.add_notices(new_notices)
        hub.store.after_commit(partial(setattr, hub, "has_notices", True))


def look_for_due(hub: HubContext) -> None:
    """Set `hub.has_notices` if the database holds a mail that is due to be sent."""
    hub.has_notices |= hub.store.has_notices(hub.store.now())


def send_due(hub: HubContext, with_database: DatabaseCaller, must_stop: Callable[[], bool]) -> None:
    """Send the mails that are due, one at a time, until none is left or `must_stop` returns true.

    `with_database` runs a function on a thread that may use the database, and every query goes
    through it. The mails are sent outside that thread, because the mail server may be slow.
    """
    hub.has_notices, due_by = False, hub.store.now()
    try:
        while not must_stop() and (claimed := with_database(partial(_claim_next, hub, due_by))):
            with_database(partial(_finish, hub, claimed.notice, _send(hub, claimed)))
    except (BufferUnavailable, DatabaseUnavailable) as error:
        logger.warning("Mails to customers wait for a later recovery sweep. %s", error)


def _claim_next(hub: HubContext, due_by: datetime) -> _ClaimedNotice | None:
    """Reserve and return the mail that has been due longest, or `None` if none is due by `due_by`.

    No other worker takes the same mail until the reservation expires. The result is also `None` if
    the database is a copy, such as one in staging, that has not been adopted.
    """
    with hub.translating_errors():
        if (notice := hub.store.take_notice(due_by, hub.store.now() + _LEASE)) is None:
            return None
        is_behind = notice.kind in _ORDERED_KINDS and any(
            other.id < notice.id for other in _ordered_notices(hub, notice)
        )
        endpoint = next(iter(hub.store.endpoints([notice.app_id])), None)
        if adoption.why_held_now(hub):
            return None
        delivery_counts = hub.store.tallies([notice.app_id] if notice.kind == "recovered" else [])
        return _ClaimedNotice(
            notice,
            endpoint,
            is_behind,
            sum(counts.set_aside for counts in delivery_counts.values()),
        )


def _ordered_notices(hub: HubContext, notice: Notice) -> list[Notice]:
    """Return the unsent "is failing" and "works again" notices of this notice's endpoint."""
    return [other for other in hub.store.notices_of(notice.app_id) if other.kind in _ORDERED_KINDS]


def _send(hub: HubContext, claimed: _ClaimedNotice) -> _SendResult:
    """Try to send a notice's mail. Return "sent", "dropped" (given up) or "later" (try again).

    Return "held" if the mail must wait for the end of its tenant's suspension.
    """
    notice, endpoint, is_behind, set_aside = claimed
    if endpoint and endpoint.is_suspended:
        return "held"
    if is_behind:
        return "later"
    if not endpoint or endpoint.notify_email != notice.address:
        return "dropped"
    if notice.tries and _is_stale(notice, endpoint):
        return "dropped"
    try:
        with using_language(
            languages.choose(hub.settings, [endpoint.notify_language, hub.language])
        ):
            hub.mail(endpoint, mails.compose(hub.settings, endpoint, notice, set_aside))
    except Exception as problem:
        # An "is failing" mail is retried for as long as it is true. Otherwise "works again" could
        # arrive without it.
        is_last = notice.tries + 1 >= _MAX_TRIES and notice.kind != "failing"
        logger.warning(
            "Could not mail the notice about endpoint %r: %s. %s",
            *(notice.app_id, name_and_line(problem)),
            "The mail is given up." if is_last else "The mail will be tried again.",
        )
        return "dropped" if is_last else "later"
    return "sent"


def _is_stale(notice: Notice, endpoint: EndpointRecord) -> bool:
    """Return whether a delayed mail is no longer true of the endpoint, and so must not be sent."""
    is_failing = bool(endpoint.is_told_failing)
    stale = {"failing": not is_failing, "recovered": is_failing, "disabled": endpoint.enabled}
    return stale.get(notice.kind, False)


def _finish(hub: HubContext, notice: Notice, result: _SendResult) -> None:
    """Delete the row of a mail that was sent or dropped, or else schedule the mail's next try."""
    store = hub.store
    wait = timedelta(seconds=backoff(notice.tries + 1, hub.settings.retry_base, _LONGEST_WAIT))
    wait = _DAY if notice.tries >= _MAX_TRIES else wait
    if result == "held":
        # However long the suspension is, it counts as at most one try. That try marks the mail as
        # delayed, so that it is dropped if it is no longer true by then.
        notice, wait = notice._replace(tries=max(notice.tries - 1, 0)), _LEASE
    with hub.translating_errors():
        if result == "dropped" and notice.kind == "failing":
            # Drop the "works again" mail that follows, too.
            following = next(
                (other for other in _ordered_notices(hub, notice) if other.id > notice.id), None
            )
            if following and following.kind == "recovered":
                store.finish_notice(following, None)
        store.finish_notice(notice, store.now() + wait if result in ("later", "held") else None)
