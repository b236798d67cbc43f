"""The event log. What is done for each delivery is in SQL, which the ORM is slow to build."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import cast

from django.db.models import Case, Exists, F, Func, OuterRef, Q, QuerySet, Subquery, When
from django.db.models.functions import Left
from django.utils import timezone

from ....base.paging import STATEMENT_SIZE, pages, pages_by_size
from ....buffer.window import Fate
from ....hub.records import OWED, Event, LoggedEvent, State, Subscriber, Tally, Waiting
from ....hub.search.searching import Query, Search
from ....hub.store.rows import (
    LOGGED_COLUMNS,
    PARTS_IN_A_UNION,
    SUBSCRIBER_COLUMNS,
    audience_pages,
    event_row,
    logged_events,
    subscribers_of,
    waiting_of,
)
from ..fates import FOR_ALL_TENANTS, first_position, for_a_page, in_order, visible
from ..models import Delivery, SentEvent, WebhookEndpoint, WebhookEvent
from ..searching import found_by, of_events, of_tenant
from .keys import first_event_of
from .writing import (
    delete,
    execute,
    insert,
    joined_transaction,
    marks,
    numbers,
    unlocked,
    unlocked_clause,
    write_first,
)

_DELIVERY, _EVENT, _ENDPOINT = (
    model._meta.db_table for model in (Delivery, WebhookEvent, WebhookEndpoint)
)


def send_again(deliveries: QuerySet[Delivery], at: datetime | None = None) -> int:
    return deliveries.exclude(state="waiting").update(
        # First, since MySQL lets an assignment see those before it.
        is_replay=Case(When(state__in=("set_aside", "dismissed"), then=True), default=False),
        state="waiting",
        generation=F("generation") + 1,
        resent_at=at or timezone.now(),
    )


def delete_events(pks: Collection[int]) -> None:
    with joined_transaction():
        delete(Delivery.objects.filter(event__in=pks))
        delete(WebhookEvent.objects.filter(pk__in=pks))


def still_needed(pks: Collection[int], is_done: Q) -> set[int]:
    """Those with a delivery that is not done, or that another transaction may be sending again."""
    deliveries = Delivery.objects.filter(event__in=pks)
    done = set(unlocked(deliveries.filter(is_done)).values_list("pk", flat=True))
    return {event for pk, event in deliveries.values_list("pk", "event") if pk not in done}


def _pks(event_ids: Collection[str]) -> Iterator[list[int]]:
    for page in pages(event_ids):
        yield list(WebhookEvent.objects.filter(event_id__in=page).values_list("pk", flat=True))


def _add_deliveries(audiences: Mapping[tuple[int, ...], Collection[str]]) -> None:
    for some in audience_pages(audiences):
        selects = " UNION ALL ".join(
            "SELECT e.id, p.app_id, CASE WHEN p.enabled THEN 'waiting' ELSE 'not_sent' END, 0 "
            f"FROM {_EVENT} e, {_ENDPOINT} p "
            f"WHERE e.event_id IN ({marks(event_ids)}) AND p.id IN ({numbers(ids)})"
            for ids, event_ids in some
        )
        execute(
            f"INSERT INTO {_DELIVERY} (event_id, endpoint_id, state, generation) {selects}",
            [event_id for _, event_ids in some for event_id in event_ids],
        )


def _count(state: State) -> Subquery:
    """For a query of endpoints, so that a planner expects no more rows than any of them has."""
    own = Delivery.objects.filter(endpoint=OuterRef("app_id"), state=state)
    return Subquery(own.values(count=Func("pk", function="COUNT")))


def _settle(fates: Sequence[Fate]) -> list[Fate]:
    app_ids, event_ids = {one.app_id for one in fates}, {one.row.event_id for one in fates}
    rows = execute(
        f"SELECT d.endpoint_id, e.event_id, d.id FROM {_EVENT} e "
        f"JOIN {_DELIVERY} d ON d.event_id = e.id "
        f"WHERE e.event_id IN ({marks(event_ids)}) AND d.endpoint_id IN ({marks(app_ids)})",
        [*event_ids, *app_ids],
    )
    pks = {(app_id, event_id): pk for app_id, event_id, pk in rows}
    found = [(pk, one) for one in fates if (pk := pks.get((one.app_id, one.row.event_id)))]
    if not found:
        return []
    with joined_transaction():
        write_first()
        query = f"SELECT id FROM {_DELIVERY} WHERE id IN ({numbers(pk for pk, _ in found)})"
        free, groups = {pk for (pk,) in execute(query + unlocked_clause(), [])}, defaultdict(list)
        for pk, fate in found:
            if pk in free:
                groups[fate.state, fate.row.generation].append(pk)
        for (state, generation), its_pks in groups.items():
            others = "state <> 'waiting' OR" if state == "delivered" else "state = 'waiting' AND"
            execute(
                f"UPDATE {_DELIVERY} SET state = %s "
                f"WHERE id IN ({numbers(its_pks)}) AND ({others} generation <= %s)",
                [state, generation],
            )
    return [fate for pk, fate in found if pk not in free]


class Events:
    def subscribers(self, tenant: str) -> list[Subscriber]:
        write_first()
        rows = WebhookEndpoint.objects.filter(Q(tenant=tenant) | FOR_ALL_TENANTS)
        return subscribers_of(tenant, rows.values_list(*SUBSCRIBER_COLUMNS))

    def add_events(
        self,
        events: Sequence[Event],
        audiences: Mapping[tuple[int, ...], Collection[str]],
        subscribers: Sequence[Subscriber],
        key: str | None,
    ) -> str | None:
        with joined_transaction():
            if key and (first := first_event_of(key, events[0].event_id)) != events[0].event_id:
                return first
            for page in pages(events):
                insert(WebhookEvent, list(map(event_row, page)), key="event_id")
            _add_deliveries(audiences)
        return None

    def events(self, event_ids: Collection[str]) -> list[Event]:
        rows, wanted = WebhookEvent.objects.values_list(*Event._fields), set(event_ids)
        found = (Event(*row) for page in pages(wanted) for row in rows.filter(event_id__in=page))
        return [event for event in found if event.event_id in wanted]

    def hold_events(self, event_ids: Collection[str]) -> tuple[dict[str, int], set[str]]:
        write_first()
        held: dict[str, int] = {}
        for page in pages(event_ids):
            # With a column that the index lacks, so that InnoDB locks the row itself.
            query = f"SELECT event_id, id, size FROM {_EVENT} WHERE event_id IN ({marks(page)})"
            held.update(row[:2] for row in execute(query + unlocked_clause(shared=True), page))
        found = WebhookEvent.objects.values_list("event_id", flat=True)
        others = pages(one for one in event_ids if one not in held)
        return held, {one for page in others for one in found.filter(event_id__in=page)}

    def matching_events(self, query: Query, tenant: str | None) -> list[str]:
        events = WebhookEvent.objects.filter(of_events(query)).order_by("-pk")
        found = events if tenant is None else of_tenant(events, tenant)
        return list(found.values_list("event_id", flat=True))

    def find_events(
        self, search: Search, most: int | None, length: int | None = None
    ) -> list[LoggedEvent]:
        found = for_a_page(
            found_by(search._replace(app_id=None, state=None)).prefetch_related(None),
            tenant=search.tenant,
            app_id=search.app_id,
            state=search.state,
            staff=search.sees_all,
        )
        body = F("body") if length is None else Left("body", length)
        rows = list(found.values_list(*LOGGED_COLUMNS, body)[:most])
        own = (
            visible(staff=search.sees_all).order_by("pk").values_list("event", "endpoint", "state")
        )
        fates = (one for pks in pages(row[0] for row in rows) for one in own.filter(event__in=pks))
        return logged_events(rows, fates)

    def events_at(self, positions: Collection[int]) -> dict[int, Event]:
        rows = WebhookEvent.objects.values_list("pk", *Event._fields)
        return {
            pk: Event._make(its)
            for page in pages(positions)
            for pk, *its in rows.filter(pk__in=page)
        }

    def states(self, event_id: str) -> dict[str, State]:
        rows = Delivery.objects.filter(event__event_id=event_id).values_list(
            "endpoint__app_id", "state"
        )
        return cast(dict[str, State], dict(rows))

    def waiting(self, most: Mapping[str, int]) -> dict[str, list[Waiting]]:
        found = []
        for page in pages(most, PARTS_IN_A_UNION):
            # No state comes after waiting. With `=`, a planner may walk the index on the event
            # alone, and so through every other endpoint's backlog.
            firsts = " UNION ALL ".join(
                "SELECT * FROM (SELECT endpoint_id, event_id, generation, is_replay "
                f"FROM {_DELIVERY} WHERE endpoint_id = %s AND state >= 'waiting' "
                f"ORDER BY state, event_id LIMIT {most[app_id]:d}) w{number}"
                for number, app_id in enumerate(page)
            )
            found += execute(
                "SELECT w.endpoint_id, e.event_id, w.generation, w.is_replay, "
                "e.id, e.tenant, e.size, e.ordering_digest, e.span "
                f"FROM ({firsts}) w JOIN {_EVENT} e ON e.id = w.event_id ORDER BY e.id",
                page,
            )
        return waiting_of(most, found)

    def bodies(self, positions: Collection[int]) -> dict[str, str]:
        query = f"SELECT event_id, body FROM {_EVENT} WHERE id IN "
        return dict(
            row for page in pages(positions) for row in execute(f"{query}({numbers(page)})", [])
        )

    def owed(self, app_id: str, state: State) -> Iterator[Event]:
        """Page by page, since a pooler in transaction mode allows no cursor on the server."""
        rows, after = (
            Delivery.objects.filter(endpoint__app_id=app_id, state=state).order_by("event"),
            0,
        )
        while sizes := list(rows.filter(event__gt=after).values_list("event", "event__size")[:500]):
            after = sizes[-1][0]
            for page in pages_by_size(sizes, lambda one: one[1], STATEMENT_SIZE):
                events = WebhookEvent.objects.filter(pk__in=[pk for pk, _ in page])
                yield from map(Event._make, events.order_by("pk").values_list(*Event._fields))

    def tallies(self, app_ids: Collection[str]) -> dict[str, Tally]:
        found: dict[str, Tally] = {}
        for page in pages(app_ids):
            endpoints = WebhookEndpoint.objects.filter(app_id__in=page)
            totals = endpoints.values_list("app_id", *map(_count, OWED), first_position("waiting"))
            events = WebhookEvent.objects.filter(pk__in=[row[3] for row in totals if row[3]])
            times = dict(events.values_list("pk", "created_at"))
            for app_id, waiting, set_aside, first in totals:
                if waiting or set_aside:
                    found[app_id] = Tally(waiting, set_aside, times.get(first))
        return found

    def not_sent(self, app_ids: Collection[str]) -> dict[str, int]:
        counts = WebhookEndpoint.objects.values_list("app_id", _count("not_sent"))
        return dict(row for page in pages(app_ids) for row in counts.filter(app_id__in=page))

    def first_published(self, app_id: str, state: State) -> datetime | None:
        first = list(in_order(app_id, state).values_list("event", flat=True)[:1])
        return (
            WebhookEvent.objects.filter(pk__in=first).values_list("created_at", flat=True).first()
        )

    def settle(self, fates: Sequence[Fate]) -> list[Fate]:
        return [left for page in pages(fates) for left in _settle(page)]

    def send_again(self, app_id: str, event_id: str | None = None) -> int:
        rows = Delivery.objects.filter(endpoint__app_id=app_id)
        if event_id is None:
            return send_again(rows.filter(state="set_aside"))
        return send_again(rows.filter(event__in=next(_pks([event_id]))))

    def dismiss(self, app_id: str, event_id: str) -> bool:
        rows = Delivery.objects.filter(endpoint__app_id=app_id, event__in=next(_pks([event_id])))
        return bool(rows.filter(state__in=("set_aside", "not_sent")).update(state="dismissed"))

    def lock_events(self, event_ids: Collection[str]) -> dict[str, int]:
        write_first()
        rows = WebhookEvent.objects.select_for_update().values_list("event_id", "pk")
        return dict(row for page in pages(event_ids) for row in rows.filter(event_id__in=page))

    def delete_events(self, positions: Collection[int]) -> set[str]:
        app_ids = set[str]()
        with joined_transaction():
            write_first()
            for pks in pages(positions):
                own = Delivery.objects.filter(event__in=pks)
                app_ids.update(own.values_list("endpoint__app_id", flat=True).distinct())
                delete_events(pks)
        return app_ids

    def delete_delivered(self, event_ids: Collection[str]) -> None:
        for pks in _pks(event_ids):
            links = SentEvent.objects.filter(position=OuterRef("pk"))
            unsent = WebhookEvent.objects.filter(~Exists(links), pk__in=pks)
            with joined_transaction():
                write_first()
                free = set(unlocked(unsent).values_list("pk", flat=True))
                delete_events(free - still_needed(free, Q(state="delivered")))
