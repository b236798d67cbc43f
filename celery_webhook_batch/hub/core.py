"""The hub as the engine sees it: `delivery.hub.Hub`, made of the rules beside this module."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..base.encoding import is_endpoint_id
from ..buffer.window import Fate
from ..delivery.hub import Attempted, Outbox, Page, Report, Room, Summary
from . import endpoints, feeding, health, housekeeping, incidents, notices, publishing
from .context import Context
from .endpoint_record import EndpointRecord
from .history import Recorder
from .records import State, Tally


@dataclass(eq=False)
class Hub(Context):
    outbox: Outbox | None = None

    def endpoints(self, app_ids: Sequence[str]) -> Mapping[str, EndpointRecord]:
        with self.reading():
            return {one.app_id: one for one in self.store.endpoints(app_ids)}

    def read(self, rooms: Sequence[Room]) -> Mapping[str, Page]:
        return feeding.read(self, rooms)

    def settle(self, fates: Sequence[Fate]) -> None:
        feeding.settle(self, fates)

    def review(self, reports: Sequence[Report]) -> None:
        incidents.review(self, reports)

    @cached_property
    def _recorder(self) -> Recorder:
        return Recorder(self)

    def record(self, attempts: Sequence[Attempted]) -> None:
        self._recorder.record(attempts)

    def keep_house(self) -> None:
        seconds = max(self.settings.recovery_interval, 2) / 2
        if self.outbox:
            self.outbox.relay(seconds)
        housekeeping.keep_house(self, pruning_seconds=seconds / 2)

    def send_notice(self, app_id: str, kind: str, error: str) -> None:
        notices.send(self, app_id, kind, error)

    def set_paused(self, app_id: str, paused: bool) -> bool:
        return endpoints.set_paused(self, app_id, paused)

    def replay(self, app_id: str) -> int:
        return self.store.send_again(app_id)

    def purge(self, app_id: str) -> int:
        return self.store.purge(app_id) + (self.outbox.purge(app_id) if self.outbox else 0)

    def summaries(self, app_ids: Sequence[str] | None, tenant: str | None) -> dict[str, Summary]:
        store = self.store
        with self.reading():
            if tenant is not None:
                found = store.endpoints_of(tenant)
                found = [one for one in found if app_ids is None or one.app_id in app_ids]
            elif app_ids is None:
                found = store.endpoints(store.app_ids("troubled"))
            else:
                found = store.endpoints(list(filter(is_endpoint_id, app_ids)))
            tallies = store.tallies([one.app_id for one in found])
        return {one.app_id: self._summary(one, tallies.get(one.app_id, Tally())) for one in found}

    def _summary(self, endpoint: EndpointRecord, tally: Tally) -> Summary:
        now = self.store.now()
        error = endpoint.last_error if is_endpoint_id(endpoint.app_id) else health.MISNAMED
        return Summary(
            endpoint.tenant,
            endpoint.host_of_url,
            endpoint.hold,
            tally.waiting,
            tally.set_aside,
            oldest_age=(now - (tally.waiting_since or now)).total_seconds(),
            error=error,
        )

    def peek(self, app_id: str, state: State) -> Iterator[str]:
        with self.reading():
            yield from self.store.owed(app_id, state)

    def misnamed(self) -> list[str]:
        with self.reading():
            return health.misnamed(self)

    def test_event(self) -> bytes:
        return publishing.example_event(self.settings)
