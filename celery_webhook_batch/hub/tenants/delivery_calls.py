"""The methods of `TenantWebhooks` that start, stop and repeat the deliveries to an endpoint."""

from contextlib import suppress
from dataclasses import replace

from ...base.language import tr
from ...buffer.actions import Change
from ...buffer.inspection import Attempt
from ...config import catalogue
from ...delivery.composer import Unrenderable
from ...delivery.expiry import has_expired
from ...errors import WrongState
from ...runtime import actions
from ..endpoints import changes, operator_actions, url_challenge, verification
from ..endpoints.changes import require_enabled, require_readable, require_unsuspended
from ..endpoints.record import EndpointRecord
from ..errors import NotFound
from ..events import publishing
from ..jobs import starting
from ..records import Count
from ..search.search_terms import published_id
from ..status import health, pings
from ..status.health import Health
from . import audit
from .scope import TenantScope, open_to


def _require_requests(endpoint: EndpointRecord) -> EndpointRecord:
    """Return the endpoint, or raise `WrongState` if it polls or its URL is not yet verified."""
    if endpoint.polls:
        raise WrongState(tr("This endpoint polls, so no request is sent to it."))
    if endpoint.is_unverified:
        raise WrongState(tr("This endpoint gets no event until its URL is verified."))
    return endpoint


class DeliveryCalls(TenantScope):
    """Reports on and steers the deliveries to a tenant's endpoints."""

    @open_to("readers")
    def health(self, app_id: str) -> Health:
        """Describe how the endpoint is doing, why, and what happens next."""
        return health.assess(self._hub, [self._record(app_id)], staff=self.staff)[0]

    @open_to("writers")
    def pause(self, app_id: str) -> None:
        """Stop sending to the endpoint. New events wait, and are sent after `resume`."""
        self._change(self._record_unless_held(app_id).app_id, paused_by=self._role)

    @open_to("writers")
    def resume(self, app_id: str) -> None:
        """Start sending again to an endpoint that was paused, or that answered 410 Gone.

        If the tenant is suspended, the pause ends, but nothing is sent until the suspension ends
        too.
        """
        if (endpoint := require_enabled(self._record_unless_held(app_id))).stop:
            self._change(endpoint.app_id, paused_by=None, gone_at=None)
        elif self.health(app_id).state == "gone":  # So far only Redis knows of the 410.
            with audit.recording(self._hub, self._record(app_id), "resume"):
                actions.act(self._hub.runtime, "resume", app_id)
        else:
            require_unsuspended(endpoint)
            raise WrongState(tr("This endpoint is not paused."))

    @open_to("writers")
    def disable(self, app_id: str) -> None:
        """Stop sending to the endpoint, and record new events as not sent.

        The missed events are sent only by `enable` with `catch_up`, or by `recover`.
        """
        app_id = self._record_unless_held(app_id).app_id
        self._change(app_id, enabled=False, disabled_by=self._role)

    @open_to("writers")
    def enable(self, app_id: str, catch_up: bool = False) -> Count:
        """Start sending to a disabled endpoint again.

        With `catch_up`, the events that the endpoint missed are sent before any new event, and
        their number is returned. Otherwise the result is 0. At most 10,000 events are counted, and
        the result's `is_exact` is false if there may be more.
        """
        hub, app_id = self._hub, self._record_unless_held(app_id).app_id
        if not catch_up:
            self._change(app_id, enabled=True)
            return Count(0)
        # Catching up sends each event only once, so it needs no rate limit.
        with hub.store.atomic():
            job = starting.catch_up(hub, self._change(app_id, enabled=True, catches_up=True))
        return Count(job.total, job.is_exact)

    @open_to("writers")
    def retry(self, app_id: str) -> None:
        """Try a failing endpoint now, without waiting for its next scheduled retry."""
        endpoint = _require_requests(require_enabled(self._own_record(app_id)))
        require_unsuspended(endpoint)
        with self._rate_limited("retries and resends"):
            try:
                operator_actions.act(self._hub, "retry", endpoint)
            except WrongState:
                raise WrongState(tr("No request is waiting to be tried again just now.")) from None

    @open_to("writers")
    def skip(
        self, app_id: str, event_id: str | None = None, *, webhook_id: str | None = None
    ) -> Change:
        """Dead-letter the events of the failing request, so that later events can be sent.

        With `event_id`, raise `WrongState` unless the endpoint is currently refusing that event.
        With `webhook_id`, raise `WrongState` unless that request is the failing one.
        """
        endpoint = _require_requests(require_enabled(self._record_unless_held(app_id)))
        [status] = self._hub.runtime.inspection.statuses([app_id])
        if event_id and event_id != published_id(status.refused_event or ""):
            raise WrongState(tr("That event no longer holds up the others."))
        if webhook_id is not None and webhook_id != status.webhook_id:
            raise WrongState(tr("That request no longer holds up the others. Nothing was skipped."))
        with self._rate_limited("retries and resends"):
            try:
                return operator_actions.act(self._hub, "skip", endpoint, id=status.webhook_id)
            except WrongState:
                raise WrongState(tr("No request is stuck just now.")) from None

    @open_to("writers")
    def replay(self, app_id: str) -> int:
        """Queue the endpoint's set-aside events to be sent again, and return their number."""
        endpoint = require_enabled(self._own_record(app_id))
        with self._rate_limited("recoveries"):
            with suppress(WrongState):
                return operator_actions.act(self._hub, "replay", endpoint).events
            raise WrongState(tr("No events are set aside."))

    @open_to("writers")
    def send_test(
        self, app_id: str, event_type: str | None = None, *, timeout: float = 10
    ) -> Attempt:
        """Send a test event at once, wait for the response, and return the attempt.

        The event is `webhook.ping`, or the example that the `event_types` setting has for
        `event_type`.
        """
        endpoint = _require_requests(require_enabled(self._record_unless_held(app_id)))
        require_unsuspended(endpoint)
        try:
            event = publishing.example_event(self._hub.settings, endpoint, event_type)
        except ValueError as error:
            raise WrongState(tr("The event type {problem}.", problem=error)) from None
        if event_type and event_type != catalogue.PING:
            self._require_in_plan(endpoint, event_type.strip())
        try:
            with self._rate_limited("test events"):
                audit.record(self._hub, endpoint, "send_test", event_type=event_type or None)
                attempt = actions.ping(self._hub.runtime, app_id, event, timeout)
        except Unrenderable as error:
            text = tr("The endpoint's format cannot make that test event.")
            why = f"{text[:-1]}: {str(error).rstrip('.')}."
            raise WrongState(why if self.staff else text) from None
        pings.note_result(self._hub, endpoint, attempt)
        return replace(attempt, error=self.explain(attempt.error)) if attempt.error else attempt

    @open_to("writers")
    def verify(self, app_id: str) -> str | None:
        """Send the verification challenge to an unverified URL now.

        Return why the verification failed, or `None` if the URL is verified.
        """
        endpoint = require_readable(require_enabled(self._record_unless_held(app_id)))
        if not endpoint.is_unverified:
            return None
        require_unsuspended(endpoint)
        with self._rate_limited("test events"):
            audit.record(self._hub, endpoint, "send_challenge")
            error = url_challenge.challenge_now(self._hub, endpoint)
        if error == verification.NEEDS_APPROVAL:
            return tr(error)
        return error and self.explain(error)

    @open_to("staff", is_change=True)
    def waive_verification(self, app_id: str) -> None:
        """Mark the endpoint's URL as verified without a challenge. Only staff may do this."""
        changes.change(
            self._hub,
            self._record(app_id).app_id,
            lambda endpoint: dict.fromkeys(verification.FIELDS if endpoint.is_unverified else ()),
        )

    @open_to("writers")
    def send_again(self, event_id: str, app_id: str) -> None:
        """Queue one stored event for the endpoint, in a new request with the same event id.

        The event is sent even if it was not queued for this endpoint when it was published, or if a
        later event has replaced it under `keep_latest`. Raise `WrongState` if the event has
        expired.
        """
        hub, endpoint = self._hub, require_enabled(self._endpoint_for_event(event_id, app_id))
        for event in hub.store.events([event_id]):
            if has_expired(hub.settings, event.body):
                raise WrongState(tr("That event has expired, so it is no longer sent."))
            if app_id not in hub.store.states(event_id):
                self._require_in_plan(endpoint, event.event_type)
        with self._rate_limited("retries and resends"), hub.store.atomic():
            if app_id in hub.store.states(event_id):
                is_queued = bool(hub.store.send_again(app_id, event_id))
            else:
                is_queued = hub.store.add_delivery(
                    changes.lock_endpoint(hub, app_id).app_id, event_id
                )
            if not is_queued:
                raise WrongState(tr("That event is already waiting to be sent."))
            audit.record(hub, endpoint, "send_again", event_id=event_id)
            hub.wake_after_commit([] if endpoint.polls else [app_id])

    @open_to("writers")
    def dismiss(self, event_id: str, app_id: str) -> None:
        """Give up delivering an event that is set aside or was not sent to the endpoint.

        After that, only `send_again` sends the event.
        """
        store, endpoint = self._hub.store, self._endpoint_for_event(event_id, app_id)
        if app_id not in store.states(event_id):
            raise NotFound(tr("That event was not meant for this endpoint."))
        with store.atomic():
            if not store.dismiss(app_id, event_id):
                raise WrongState(
                    tr("Only an event that is set aside or not sent can be dismissed.")
                )
            audit.record(self._hub, endpoint, "dismiss", event_id=event_id)

    def _endpoint_for_event(self, event_id: str, app_id: str) -> EndpointRecord:
        """Return the endpoint, or raise `NotFound` unless it may get this stored event."""
        events = self._hub.store.events([event_id]) if event_id.isprintable() else []
        endpoint = self._own_record(app_id)
        may_get = events and (events[0].tenant == self.tenant or endpoint.all_tenants)
        if not may_get or self._hub.store.events_being_erased([events[0].event_id]):
            raise NotFound(tr("There is no such event."))
        return endpoint
