"""Selects the events that a job will queue or dismiss next. This module only reads."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from ...base.paging import PAGE, pages_by_size
from ..context import HubContext
from ..endpoints.filters import FilterMatcher
from ..endpoints.record import EndpointRecord
from ..endpoints.wanted_events import WantedEvents
from ..events import staleness
from ..records import Candidate, Count, Job, State

#: A call counts at most this many of a job's events. The job finds the real total as it goes.
MOST_COUNTED = 10_000
#: The most rows that are looked at, and the most bytes of events that are read for a filter.
_ROWS_IN_A_PAGE, _BYTES_IN_A_PAGE = PAGE, 2 * 2**20
_ROWS_IN_A_COUNT, _BYTES_IN_A_COUNT = 20_000, 4 * 2**20


class ChosenEvents(NamedTuple):
    """A job's next events, grouped by what the job will do with them.

    They are the events after the job's cursor, up to and including the row id `through`.
    """

    #: The events to queue or to dismiss, oldest first.
    taken: list[Candidate]
    #: The events that the endpoint missed while it was disabled, and that a catch-up drops because
    #: they no longer match the endpoint's event types or filter.
    dropped: list[Candidate]
    through: int
    #: The events that are not queued because they are outdated or expired, with that state.
    stale: Mapping[Candidate, State] = {}
    #: The series of each taken event that a later event can replace.
    series: Mapping[Candidate, str] = {}
    #: Whether a catch-up leaves missed events as they are, because the plan lacks their types.
    has_withheld: bool = False

    @property
    def marked(self) -> dict[Candidate, State]:
        """The events whose deliveries the job will mark, each with its state: outdated or expired.

        Two kinds of outdated or expired event are left out. An event that was already delivered
        keeps the state `delivered`. An event with no delivery to the endpoint has nothing to mark,
        because a backfill adds no delivery for such an event.
        """
        stale = self.stale.items()
        return {event: state for event, state in stale if event.state not in ("", "delivered")}

    @property
    def changed(self) -> list[Candidate]:
        """The events whose deliveries the job changes, adds or deletes."""
        return [*self.taken, *self.dropped, *self.marked]

    def first_page(self) -> "ChosenEvents":
        """Return as much of the selection as one transaction may change."""
        changed, through = sorted(self.changed), self.through
        if len(changed) > _ROWS_IN_A_PAGE:
            through = changed[_ROWS_IN_A_PAGE - 1].position
        taken = [candidate for candidate in self.taken if candidate.position <= through]
        stale = {event: state for event, state in self.stale.items() if event.position <= through}
        # Only an event that the same transaction queues may replace another.
        stale |= dict.fromkeys(self._replaced(taken), "outdated")
        return ChosenEvents(
            [candidate for candidate in taken if candidate not in stale],
            [candidate for candidate in self.dropped if candidate.position <= through],
            through,
            stale,
            has_withheld=self.has_withheld,
        )

    def count(self, job: Job) -> Count:
        """Count the selected events that will be sent.

        The count is marked as exact only if the selection reaches the end of the job, and the count
        is at most `MOST_COUNTED`. Otherwise it is a lower bound.
        """
        count = len(self.taken) - len(self._replaced(self.taken))
        return Count(min(count, MOST_COUNTED), self.through >= job.last and count <= MOST_COUNTED)

    def _replaced(self, events: list[Candidate]) -> set[Candidate]:
        """Return the events that a later event in this list replaces. The list is oldest first."""
        in_series = [event for event in events if event in self.series]
        latest = {self.series[event]: event for event in in_series}
        return set(in_series).difference(latest.values())


def next_page(hub: HubContext, job: Job, endpoint: EndpointRecord) -> ChosenEvents:
    return _select(hub, job, endpoint, _ROWS_IN_A_PAGE, _BYTES_IN_A_PAGE).first_page()


def look_ahead(hub: HubContext, job: Job, endpoint: EndpointRecord) -> ChosenEvents:
    """Select the job's remaining events so that they can be counted.

    Only a limited number of rows and bytes is read, because a caller is waiting for the count.
    """
    return _select(hub, job, endpoint, _ROWS_IN_A_COUNT, _BYTES_IN_A_COUNT)


def _select(
    hub: HubContext, job: Job, endpoint: EndpointRecord, most_rows: int, most_bytes: int
) -> ChosenEvents:
    """Select the job's next events.

    A job sends only events that match the endpoint and its plan now, and that are neither outdated
    nor expired.
    """
    candidates, through = hub.store.job_candidates(job, endpoint.tenant_of_events, most_rows)
    if job.kind == "dismiss":
        return ChosenEvents(candidates, [], through)
    wanted = WantedEvents.of(endpoint)
    taken = [candidate for candidate in candidates if wanted.has_type(candidate.event_type)]
    if endpoint.filter and taken:
        readable = next(
            pages_by_size(taken, lambda candidate: candidate.size, most_bytes, MOST_COUNTED)
        )
        through = through if len(readable) == len(taken) else readable[-1].position
        events = hub.store.events_at([candidate.position for candidate in readable])
        taken = [
            candidate
            for candidate in readable
            if (event := events.get(candidate.position))
            and wanted.has(event.event_type, FilterMatcher(event.body, event.tenant))
        ]
    unwanted = set(candidates).difference(taken) if job.kind == "catch_up" else set()
    withheld = {candidate for candidate in unwanted if wanted.is_withheld(candidate.event_type)}
    dropped = [candidate for candidate in unwanted - withheld if candidate.position <= through]
    stale = staleness.find(hub, {job.app_id: taken})[job.app_id]
    taken = [candidate for candidate in taken if candidate not in stale]
    series_of = partial(staleness.series_of, hub.settings, job.app_id)
    series = {candidate: name for candidate in taken if (name := series_of(candidate))}
    return ChosenEvents(taken, dropped, through, stale, series, bool(withheld))
