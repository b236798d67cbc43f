"""Prunes each request and each event once it is older than its tenant's `history_days`.

The setting `history_days` and the tenants' plans together give a few distinct retention periods,
such as 3, 30 and 90 days. A row that is older than the longest period is pruned without looking up
its tenant. If no plan sets a period, nothing more is needed.

Each shorter period has a *walk*, which reads the rows from oldest to newest. The walk for 3 days,
for example, reads each row when it becomes 3 days old. It prunes the row if the tenant keeps at
most 3 days of history, and otherwise skips it. The database stores how far each walk has come. So
the walks read a row of a 30-day tenant twice, after 3 days and after 30, and never write to a row
that they skip.

A walk never returns to a row that it has skipped. So when a tenant's `history_days` change, a
*review* goes once through that tenant's history. It prunes the rows that are too old for the new
period, but that the walk for that period has already skipped.

Each function that `pruners` returns does one page of work, and returns whether to call it again.
"""

from collections import deque
from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from functools import partial

from ...base.paging import pages
from ..context import HubContext
from ..records import digest
from ..store.plan_pruning import HistoryTable, Review
from ..store.pruning import EVENTS_IN_A_PAGE

#: An event cannot be deleted while a stored request refers to it, and a request is usually made
#: just after its events were published. So requests are pruned first, and events this much later.
_EVENTS_LAG = timedelta(minutes=1)
#: An event that is old enough but still needed is looked at again after this time.
_LOOK_AGAIN_AFTER = timedelta(days=1)
#: A review that finds a locked row goes on after this time.
_WAIT_FOR_LOCK = timedelta(seconds=10)
_REVIEWS_IN_A_TURN = 10
_TABLES: tuple[HistoryTable, ...] = ("requests", "events")


def pruners(hub: HubContext) -> list[Callable[[], bool]]:
    """Return the functions that prune requests and events in this round of maintenance."""
    now = hub.store.now()
    *shorter, longest = sorted({hub.settings.history_days, *hub.store.planned_history_days()})
    days_of = _Days(hub)
    walks = [
        partial(_in_order, *(_Walk(hub, table, days, now, days_of) for table in _TABLES))
        for days in shorter
    ]
    oldest = partial(_prune_oldest, hub, longest, now)
    return [oldest, *walks, partial(_review_changed_plans, hub)]


def _prune_oldest(hub: HubContext, days: int, now: datetime) -> bool:
    if hub.store.planned_history_days(above=days):  # A longer plan was set during this round.
        return False
    cutoff = now - timedelta(days=days)
    return hub.store.prune_requests(cutoff) or hub.store.prune_events(
        cutoff - _EVENTS_LAG, cutoff + _LOOK_AGAIN_AFTER
    )


def _in_order(requests: "_Walk", events: "_Walk") -> bool:
    return requests.advance() or events.advance()


class _Days:
    """Looks up how many days of history each tenant keeps, and caches the answers.

    An instance lasts for one round of maintenance. A tenant's plan may change during the round, but
    an outdated answer does no harm. If the cached number is too high, some old rows are skipped.
    Those are pruned later, because every change of `history_days` starts a new pass over the
    tenant's history. If the number is too low, no row is lost, because `_Walk` looks the number up
    again just before it deletes.
    """

    def __init__(self, hub: HubContext) -> None:
        self._store, self._default = hub.store, hub.settings.history_days
        self._of_tenants, self._of_endpoints = dict[str, int](), dict[str, int]()

    def of_tenants(self, tenants: Collection[str]) -> dict[str, int]:
        """Return how many days of history each tenant keeps. The result may have more tenants."""
        unknown = {tenant for tenant in tenants if tenant not in self._of_tenants}
        self._of_tenants |= dict.fromkeys(unknown, self._default)
        for tenant, standing in self._store.standings(unknown).items():
            self._of_tenants[tenant] = standing.plan.history_days or self._default
        return self._of_tenants

    def of_endpoints(self, app_ids: Collection[str]) -> dict[str, int]:
        """Return for how many days each endpoint's requests are kept, by app id.

        The result may also have endpoints that were looked up earlier.
        """
        unknown = {app_id for app_id in app_ids if app_id not in self._of_endpoints}
        tenants = self._store.tenants_of_endpoints(unknown)
        days = self.of_tenants(tenants.values())
        self._of_endpoints |= {
            app_id: days[tenants[app_id]] if app_id in tenants else self._default
            for app_id in unknown
        }
        return self._of_endpoints


class _Walk:
    """Prunes one table for the tenants that keep at most `days` days of history.

    It reads the rows that are older than `days` days, oldest first, and passes over those of
    tenants that keep more. An instance lasts for one round of maintenance, and starts where the
    last round saved its place.
    """

    def __init__(
        self, hub: HubContext, table: HistoryTable, days: int, now: datetime, days_of: _Days
    ) -> None:
        self._store, self._table, self._days = hub.store, table, days
        self._hub, self._days_of = hub, days_of
        self._cutoff = now - timedelta(days=days)
        # A new setting changes the days of rows that were passed over, so all walks start again.
        self._key = digest("pruning", table, str(days), str(hub.settings.history_days))
        #: The time of the last row that has been read.
        self._reached: datetime | None = None
        #: The pages of rows that have yet to be pruned. Each has its rows' owners, by row id.
        self._due = deque[dict[int, str]]()
        #: After a locked row, the walk goes on but saves no progress. The next round finds the row.
        self._has_skipped = self._is_over = False

    def advance(self) -> bool:
        if self._is_over:
            return False
        if not self._due:
            self._read()
        if self._due:
            # A plan may have been raised since the round looked it up.
            still_due = self._due_among(self._due.popleft(), _Days(self._hub))
            self._has_skipped |= bool(self._prune([*still_due]))
        # This also saves a walk that found nothing, so that its key does not expire.
        if self._reached and not (self._due or self._has_skipped):
            self._store.save_pruned_through(self._key, self._reached)
        return not self._is_over

    def _read(self) -> None:
        self._reached = self._reached or self._store.pruned_through(self._key)
        before = self._cutoff - _EVENTS_LAG if self._table == "events" else self._cutoff
        if rows := self._store.rows_aged(self._table, self._reached, before):
            self._reached, due = rows.through, self._due_among(rows.owners, self._days_of)
            self._due += map(dict, pages(due.items(), EVENTS_IN_A_PAGE))
        self._is_over = not rows

    def _due_among(self, owners: dict[int, str], days_of: _Days) -> dict[int, str]:
        """Return the items of `owners` whose rows are to be kept for at most `self._days` days.

        `owners` maps each row id to the event's tenant, or to the request's app id.
        """
        look_up = days_of.of_tenants if self._table == "events" else days_of.of_endpoints
        days = look_up(owners.values())
        return {pk: owner for pk, owner in owners.items() if days[owner] <= self._days}

    def _prune(self, pks: list[int]) -> set[int]:
        if self._table == "requests":
            return self._store.prune_these_requests(pks, self._cutoff)
        # Each page gets a time of its own, since a walk reads all rows with the same time at once.
        again = self._store.now() - timedelta(days=self._days) + _LOOK_AGAIN_AFTER
        return self._store.prune_these_events(pks, self._cutoff, again)


def _review_changed_plans(hub: HubContext) -> bool:
    """Prune one page of history for each of a few tenants whose `history_days` have changed.

    The tenants that have waited longest go first. Return whether any page was done.
    """
    store, has_worked = hub.store, False
    for tenant in store.due_reviews(_REVIEWS_IN_A_TURN):
        with store.atomic():
            # With the tenant's row locked, its days cannot change during the page.
            if review := store.lock_review(tenant):
                _review_a_page(hub, review)
                has_worked = True
    return has_worked


def _review_a_page(hub: HubContext, review: Review) -> None:
    """Prune one page of the history of a tenant whose `history_days` have changed.

    The tenant's old requests are pruned first. Once none are left, each call goes through one page
    of its events.
    """
    store, now, tenant = hub.store, hub.store.now(), review.tenant
    cutoff = now - timedelta(days=review.history_days or hub.settings.history_days)
    position: int | None = review.position
    if not position and (requests := store.old_requests_of(tenant, cutoff)):
        skipped = store.prune_these_requests(requests, cutoff)
    else:
        times, position = store.next_events_of(tenant, review.position)
        before, again = cutoff - _EVENTS_LAG, cutoff + _LOOK_AGAIN_AFTER
        store.undo_postponement([pk for pk, at in times.items() if at >= before], again)
        old = [pk for pk, at in times.items() if at < before]
        skipped = store.prune_these_events(old, cutoff, again) if old else set()
    if skipped:
        store.continue_review(tenant, review.position, now + _WAIT_FOR_LOCK)
    elif position is None:
        store.end_review(tenant)
    else:
        store.continue_review(tenant, position, now)
