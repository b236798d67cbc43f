"""`DatabaseHub`, through which the sending code and the operator's tools use the database."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import cast

from ..base.encoding import is_endpoint_id
from ..buffer.actions import Change
from ..buffer.inspection import AppStatus
from ..buffer.scripts import Argument
from ..buffer.window import DeliveryPage, DeliveryResult, OpenWindow
from ..delivery.hub_protocol import (
    AttemptReport,
    DatabaseCaller,
    EndpointReport,
    EndpointsToFlush,
    StoredEndpoint,
    WindowSpace,
)
from ..errors import ConfigurationError
from ..runtime.celery_apps import find_celery_app
from ..runtime.core import runtime_for
from . import adoption
from .context import HubContext
from .endpoints import operator_actions, redis_sync, url_challenge
from .erasure.event_erasure import PendingErasures
from .events import publishing, staleness, waiting_deliveries
from .history import attempt_recorder, past_requests
from .jobs import maintenance, runner
from .mail import notices
from .records import State
from .status import incidents, staff_survey, statuses
from .tenants import audit, languages, usage


class DatabaseHub(HubContext):
    """Provides the database operations that the Celery workers need to send webhooks.

    The methods implement the `Hub` protocol, and are documented in `delivery/hub_protocol.py`. They
    turn database errors into `DatabaseUnavailable`.
    """

    @cached_property
    def _erasures(self) -> PendingErasures:
        return PendingErasures(self)

    def endpoints(self, app_ids: Sequence[str]) -> EndpointsToFlush:
        with self.translating_errors():
            endpoints, has_erasures, token = self.store.endpoints_to_flush(app_ids)
            by_app_id = {endpoint.app_id: endpoint for endpoint in endpoints}
            erasing = self._erasures.affected_app_ids(list(by_app_id) if has_erasures else [])
            held_because = adoption.why_held(self, token) if endpoints else None
            return EndpointsToFlush(by_app_id, erasing, held_because)

    def being_erased(self, app_ids: Sequence[str]) -> set[str]:
        with self.translating_errors():
            return self._erasures.affected_app_ids(app_ids)

    def finish_erasures(self, app_id: str) -> None:
        with self.translating_errors():
            self._erasures.finish_for(app_id)

    def read_deliveries(self, spaces: Sequence[WindowSpace]) -> Mapping[str, DeliveryPage]:
        with self.translating_errors():
            return waiting_deliveries.read(self, spaces)

    def drop_stale(self, windows: Sequence[OpenWindow]) -> set[str]:
        with self.translating_errors():
            return staleness.drop_from_windows(self, windows)

    def drop_expired(self, app_id: str, event_ids: Collection[str], *, is_stalled: bool) -> None:
        self.runtime.eraser.drop_stale(app_id, event_ids, has_expired=True)
        if is_stalled:
            self.runtime.window.widen_expiry_margin(app_id)

    def save_results(self, results: Sequence[DeliveryResult]) -> Sequence[DeliveryResult]:
        with self.translating_errors():
            return waiting_deliveries.save_results(self, results)

    def update_health(self, reports: Sequence[EndpointReport]) -> set[str]:
        with self.translating_errors():
            incidents.record_set_aside(self, reports)
            locked = incidents.review(self, reports)
        if not self.is_adoption_saved:
            with suppress(*self.failures):  # The next recovery sweep tries too, and logs any error.
                adoption.keep_up_to_date(self)
        return locked

    def record_attempts(self, attempts: Sequence[AttemptReport]) -> Sequence[AttemptReport]:
        with self.translating_errors():
            return attempt_recorder.record(self, attempts)

    def count_attempts(self, counts: Mapping[tuple[str, int], int]) -> None:
        with self.translating_errors():
            usage.count_attempts(self, counts)

    def newest_waiting_events(self, app_id: str, endpoint: StoredEndpoint) -> list[str]:
        with self.translating_errors():
            return waiting_deliveries.newest(self, app_id, endpoint)

    def run_maintenance(self) -> None:
        interval = max(self.settings.recovery_interval, 2)
        until = time.monotonic() + 0.8 * interval
        if self.outbox:
            self.outbox.relay(interval / 2)
        maintenance.run_maintenance(self, prune_until=until)

    def run_jobs(self) -> bool:
        return runner.run_jobs(self)

    def send_notices(self, with_database: DatabaseCaller, must_stop: Callable[[], bool]) -> None:
        notices.send_due(self, with_database, must_stop)

    def take_challenges(self, most: int) -> Sequence[Callable[[DatabaseCaller], None]]:
        return url_challenge.take_due(self, most)

    @contextmanager
    def recording(self, action: str, app_id: str, **arguments: object) -> Iterator[None]:
        with self.translating_errors():
            stored = self.store.endpoints([app_id] if is_endpoint_id(app_id) else [])
            with audit.recording(self, stored[0] if stored else None, action, **arguments):
                yield

    def act(self, action: str, app_id: str, **arguments: Argument) -> Change | None:
        with self.translating_errors():
            for endpoint in self.store.endpoints([app_id]):
                return operator_actions.act(self, action, endpoint, **arguments)
        return None

    def resend(self, app_id: str, webhook_id: str) -> Change | None:
        with self.translating_errors():
            requests = self.store.past_requests([webhook_id])
            is_known = any(past.request.app_id == app_id for past in requests)
            return past_requests.resend(self, webhook_id) if is_known else None

    def purge(self, app_id: str) -> Change:
        with self.recording("purge", app_id):
            return redis_sync.purge(self, app_id)

    def statuses(self, app_ids: Sequence[str] | None, tenant: str | None) -> list[AppStatus]:
        return statuses.read_statuses(self, app_ids, tenant)

    def peek(self, app_id: str, state: State) -> Iterator[str]:
        with self.translating_errors():
            yield from past_requests.as_sent_to(
                self, app_id, self.store.events_in_state(app_id, state)
            )

    def why_held(self) -> str | None:
        with self.translating_errors():
            return adoption.why_held_now(self)

    def problems(self) -> list[tuple[str, str]]:
        with self.translating_errors():
            return [*staff_survey.problems(self), *languages.problems(self.settings)]

    def test_event(self, endpoint: StoredEndpoint | None) -> bytes:
        return publishing.example_event(self.settings, endpoint)


def current_hub() -> DatabaseHub:
    """Return the `DatabaseHub` of the Celery app that sends webhooks.

    That object manages the endpoints, events and history in the database. Raise
    `ConfigurationError` if no database is configured.
    """
    if (hub := runtime_for(find_celery_app()).hub) is None:
        raise ConfigurationError(
            "Set webhook_batch_database to the URL or the Engine of the database that has the "
            "webhook tables."
        )
    return cast(DatabaseHub, hub)
