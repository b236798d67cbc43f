"""Queries with which a job finds its next events, changes their deliveries, and counts them.

A job's *source* is the rows that it walks along an index: an endpoint's deliveries in one state, or
a tenant's events for a backfill. An event's *position* is its row id. In every query here, `tenant`
is the tenant whose events the endpoint gets, or `None` if it gets all tenants' events.
"""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from ...base.paging import pages
from ..records import Candidate, Job, State
from .database import Database, as_dict
from .deliveries import WITH_EVENTS, add_waiting, queue_again
from .jobs import being_dismissed, erased_through
from .sql import ALWAYS, Sql, all_of

#: A job leaves out an event that was sent again this recently and has been delivered.
_DOUBLE_CLICK = timedelta(minutes=1)


class _Source(NamedTuple):
    """The SQL for a set of rows that a job reads along an index, oldest event first.

    The rows are an endpoint's deliveries in one state or, for a backfill, a tenant's events.
    """

    #: The table, and the same table joined with `@events AS event` if it is another.
    table: str
    with_events: str
    #: The condition for the rows, and the same condition for a query that walks the index.
    condition: Sql
    walking: Sql
    #: The index's columns, of which the last holds the event's position.
    columns: Sequence[str]

    def order(self, direction: str = "") -> str:
        return ", ".join(f"{column} {direction}" for column in self.columns)


class JobPages:
    """The store's operations on the events and deliveries that a job goes through."""

    db: Database

    def job_range(self, job: Job, tenant: str | None) -> tuple[int, int] | None:
        """Return the row ids of the first and last event that a new job must look at.

        Return `None` if there is no such event.
        """
        positions = [
            position
            for source in self._sources(job, tenant)
            for direction in ("", "DESC")
            for position in self.db.column(
                # A needless join could make the planner walk all the events before the first.
                f"SELECT {source.columns[-1]} "
                f"FROM {source.with_events if job.has_period else source.table} "
                f"WHERE :condition ORDER BY {source.order(direction)} LIMIT 1",
                condition=source.walking & _in_period(job),
            )
        ]
        return (min(positions), max(positions)) if positions else None

    def job_candidates(
        self, job: Job, tenant: str | None, rows: int
    ) -> tuple[list[Candidate], int]:
        """Read the next events after the job's cursor that the job may queue or dismiss.

        Up to `rows` rows are read for each delivery state that the job handles. A backfill reads up
        to `rows` events instead. Return the events, oldest first, and the event row id up to which
        everything has been read. The endpoint's event types and filter are not checked here.
        """
        sources, through = self._sources(job, tenant), job.last
        for source in sources:
            last_row = self.db.column(
                f"SELECT {source.columns[-1]} FROM {source.table} WHERE :condition "
                f"AND {source.columns[-1]} > :after "
                f"ORDER BY {source.order()} LIMIT 1 OFFSET :offset",
                condition=source.walking,
                after=job.position,
                offset=rows - 1,
            )
            through = min([through, *last_row])
        columns = ["event.id", "event.event_type", "event.size"]
        columns += ["event.tenant", "event.ordering_digest"]
        if job.kind != "backfill":
            columns += ["delivery.id", "delivery.state", "delivery.generation"]
        candidates = [
            Candidate(*row)
            for source in sources
            for row in self.db.select(
                columns,
                f"FROM {source.with_events} WHERE :condition AND :is_taken "
                f"AND {source.columns[-1]} > :after AND {source.columns[-1]} <= :through "
                "AND event.id > :after AND event.id <= :through",
                condition=source.condition,
                is_taken=_in_period(job) & _is_taken(job, through),
                after=job.position,
                through=through,
            )
        ]
        return sorted(candidates), through

    def lock_candidates(self, candidates: Sequence[Candidate]) -> bool:
        """Lock the candidates' rows without waiting. Return whether all are locked and unchanged.

        A candidate with no delivery has its event locked, so that nobody deletes the event.
        """
        db = self.db
        expected = {
            (candidate.delivery_id, candidate.state, candidate.generation)
            for candidate in candidates
            if candidate.delivery_id
        }
        deliveries = db.select_among(
            ["id", "state", "generation"],
            f"FROM @deliveries WHERE :among{db.dialect.lock_if_free}",
            "id",
            [delivery_id for delivery_id, _, _ in expected],
        )
        positions = [candidate.position for candidate in candidates if not candidate.delivery_id]
        # Select `size`, which the index lacks, so that InnoDB locks the row itself.
        rest = f"FROM @events WHERE :among{db.dialect.share_if_free}"
        events = db.select_among(["size"], rest, "id", positions)
        return set(map(tuple, deliveries)) == expected and len(events) == len(positions)

    def queue_candidates(
        self,
        app_id: str,
        candidates: Sequence[Candidate],
        at: datetime,
        series_of: Callable[[Candidate], str | None],
    ) -> None:
        """Set the candidates' deliveries to `waiting`, and add a delivery where there is none.

        The caller must have locked the candidates.
        """
        for page in pages(_delivery_ids(candidates)):
            queue_again(self.db, self.db.dialect.among("id", page), at, is_requested=False)
        series = {new.position: series_of(new) for new in candidates if not new.delivery_id}
        add_waiting(self.db, app_id, series, at, is_requested=False)

    def give_up_candidates(self, candidates: Sequence[Candidate], state: State) -> None:
        """Give the locked candidates' deliveries a final state, such as `dismissed`."""
        self.db.update("deliveries", _delivery_ids(candidates), {"state": state})

    def delete_candidates(self, candidates: Sequence[Candidate]) -> None:
        """Delete the candidates' deliveries, as if the endpoint had never wanted their events."""
        self.db.delete("deliveries", "id", _delivery_ids(candidates))

    def count_queued(self, job: Job, states: Collection[State]) -> dict[State, int]:
        """Count, by their present state, the job's deliveries that were queued since it began.

        A delivery counts even if another job with an overlapping range queued it first.

        The query recognises a queued delivery by its `resent_at`, and tells the kinds of job apart
        by `generation`. A backfill adds new deliveries, whose `generation` is 0. Any other job
        queues existing deliveries again, which raises their `generation` above 0.
        """
        count = (
            "SELECT COUNT(*) FROM @deliveries WHERE endpoint_id = :app_id AND state = :state "
            "AND event_id >= :first_position AND event_id <= :last AND resent_at >= :created_at "
            f"AND generation {'=' if job.kind == 'backfill' else '>'} 0"
        )
        return {state: self.db.column(count, state=state, **vars(job))[0] for state in states}

    def count_outside(
        self, app_id: str, state: State, after: int, through: int, most: int | None
    ) -> int:
        """Count the endpoint's deliveries in `state` whose events are outside a range of row ids.

        The range starts just past `after`, and includes `through`. With `most`, count at most that
        many deliveries before the range, and at most that many after it.
        """
        limit = "" if most is None else " ORDER BY event_id LIMIT :most"
        before, behind = (
            "(SELECT COUNT(*) FROM (SELECT event_id FROM @deliveries WHERE endpoint_id = :app_id "
            f"AND state = :state AND {side}{limit}) AS side)"
            for side in ("event_id <= :after", "event_id > :through")
        )
        values = {"app_id": app_id, "state": state, "after": after, "through": through}
        return int(self.db.column(f"SELECT {before} + {behind}", most=most, **values)[0])

    def dismissed_among(self, app_id: str, event_ids: Collection[str]) -> list[str]:
        """Return the event ids whose delivery to the endpoint is dismissed, or is about to be."""
        rows = self.db.select_among(
            ["event.event_id", "delivery.id"],
            f"FROM {WITH_EVENTS} WHERE :among AND delivery.endpoint_id = :app_id "
            "AND (state = 'dismissed' OR state = 'waiting' AND :being_dismissed)",
            "event.event_id",
            event_ids,
            app_id=app_id,
            being_dismissed=being_dismissed(app_id, "event.id"),
        )
        return list(as_dict(rows))

    def _sources(self, job: Job, tenant: str | None) -> list[_Source]:
        if job.kind == "backfill":
            # `equals` compares exactly, and `=` lets the index return the rows in order.
            of_tenant = (
                ALWAYS
                if tenant is None
                else Sql("event.tenant = :tenant", tenant=tenant)
                & self.db.dialect.equals("event.tenant", tenant)
                & Sql("event.id > :erased", erased=erased_through(tenant))
            )
            table = "@events AS event"
            return [_Source(table, table, of_tenant, of_tenant, ["event.id"])]
        of_endpoint = Sql("delivery.endpoint_id = :app_id", app_id=job.app_id)
        return [
            _Source(
                "@deliveries AS delivery",
                WITH_EVENTS,
                of_endpoint & Sql("delivery.state = :state", state=state),
                of_endpoint & self.db.dialect.index_prefix("delivery.state", state),
                ["delivery.endpoint_id", "delivery.state", "delivery.event_id"],
            )
            for state in job.states
        ]


def _in_period(job: Job) -> Sql:
    """Return the condition that `event` was published in the job's period, if it has a period."""
    if not job.has_period:
        return ALWAYS
    # `prunable_from` is never before `created_at`, and only it has an index.
    text = "event.created_at BETWEEN :since AND :until AND event.prunable_from >= :since"
    return Sql(text, since=job.since, until=job.until)


def _is_taken(job: Job, through: int) -> Sql:
    """Return the SQL condition for the rows that the job should queue or dismiss.

    `through` is the row id of the last event that the query reads. For a backfill, the condition
    leaves out any event that already has a delivery to the endpoint. For any other job, it leaves
    out the deliveries that have been queued since the job was started.

    A job that dismisses events also leaves out those that were set aside after it was started,
    unless `job.everything` is set.
    """
    if job.kind == "backfill":
        return Sql(
            "NOT EXISTS (SELECT 1 FROM @deliveries AS delivery WHERE delivery.event_id = event.id "
            "AND delivery.event_id > :after AND delivery.event_id <= :through "
            "AND delivery.endpoint_id = :app_id)",
            after=job.position,
            through=through,
            app_id=job.app_id,
        )
    not_queued_since = Sql(
        "(resent_at IS NULL OR resent_at < :start "
        "AND (state <> 'delivered' OR resent_at < :just_before))",
        start=job.created_at,
        just_before=job.created_at - _DOUBLE_CLICK,
    )
    # Nobody has yet seen a dead letter that is newer than the call, so nobody has given it up.
    not_set_aside_since = Sql(
        "(set_aside_at IS NULL OR set_aside_at <= :start)", start=job.created_at
    )
    spares_new_dead_letters = job.kind == "dismiss" and not job.everything
    return all_of([not_queued_since, not_set_aside_since if spares_new_dead_letters else None])


def _delivery_ids(candidates: Sequence[Candidate]) -> list[int]:
    return [candidate.delivery_id for candidate in candidates if candidate.delivery_id]
