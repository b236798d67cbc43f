"""The hub as the engine sees it: `delivery.hub.Hub`, made of the rules beside this module."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from ..base.encoding import is_endpoint_id
from ..buffer.actions import Change
from ..buffer.window import Fate, Page
from ..delivery.hub import Attempted, Caller, Report, Room, StoredEndpoint, Summary
from .context import Context
from .endpoints import challenging, changes
from .endpoints.record import EndpointRecord
from .events import feeding, publishing
from .history import recording, resending
from .jobs import housekeeping, recovering
from .mail import notices
from .records import State, Tally, Tombstone
from .status import health, incidents, surveying
from .tenants import languages


class Hub(Context):
    def endpoints(self, app_ids: Sequence[str]) -> Mapping[str, EndpointRecord]:
        with self.reaching():
            return {one.app_id: one for one in self.store.endpoints(app_ids)}

    def read(self, rooms: Sequence[Room]) -> Mapping[str, Page]:
        with self.reaching():
            return feeding.read(self, rooms)

    def settle(self, fates: Sequence[Fate]) -> Sequence[Fate]:
        with self.reaching():
            return feeding.settle(self, fates)

    def review(self, reports: Sequence[Report]) -> None:
        with self.reaching():
            incidents.review(self, reports)

    def record(self, attempts: Sequence[Attempted]) -> Sequence[Attempted]:
        with self.reaching():
            return recording.record(self, attempts)

    def newest(self, app_id: str, endpoint: StoredEndpoint) -> list[str]:
        with self.reaching():
            return feeding.newest(self, app_id, endpoint)

    def keep_house(self) -> None:
        interval = max(self.settings.recovery_interval, 2)
        until = time.monotonic() + 0.8 * interval
        if self.outbox:
            self.outbox.relay(interval / 2)
        housekeeping.keep_house(self, prune_until=until)

    def send_notices(self, with_database: Caller, must_stop: Callable[[], bool]) -> None:
        notices.send_due(self, with_database, must_stop)

    def take_challenges(self, most: int) -> Sequence[Callable[[Caller], None]]:
        return challenging.take_due(self, most)

    def set_paused(self, app_id: str, paused: bool) -> bool:
        with self.reaching():
            return changes.set_paused(self, app_id, paused)

    def replay(self, app_id: str) -> int:
        with self.reaching():
            return self.store.send_again(app_id)

    def resend(self, app_id: str, webhook_id: str) -> Change | None:
        with self.reaching():
            found = self.store.past_requests([webhook_id])
            is_known = any(one.request.app_id == app_id for one in found)
            return resending.resend(self, webhook_id) if is_known else None

    def purge(self, app_id: str) -> int:
        with self.reaching():
            self.store.add_tombstone(Tombstone([app_id], "", self.redis_time()))
            return self.store.purge(app_id) + (self.outbox.purge(app_id) if self.outbox else 0)

    def summaries(self, app_ids: Sequence[str] | None, tenant: str | None) -> dict[str, Summary]:
        store = self.store
        with self.reaching():
            if tenant is not None:
                found = store.endpoints_of(tenant)
                found = [one for one in found if app_ids is None or one.app_id in app_ids]
            elif app_ids is None:
                found = store.endpoints(store.app_ids("troubled"))
            else:
                found = store.endpoints(list(filter(is_endpoint_id, app_ids)))
            tallies = recovering.tallies(self, [one.app_id for one in found])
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
        with self.reaching():
            yield from resending.as_sent_to(self, app_id, self.store.owed(app_id, state))

    def problems(self) -> list[tuple[str, str]]:
        with self.reaching():
            return [*surveying.problems(self), *languages.problems(self.settings)]

    def test_event(self, endpoint: StoredEndpoint | None) -> bytes:
        return publishing.example_event(self.settings, endpoint)
