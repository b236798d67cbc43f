"""`TenantWebhooks`: what a tenant, or staff on the tenant's behalf, may do.

The portal, the API, the admin and the commands all go through this class, so they share its rules.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from ...base.concealing import conceals_variables
from ...base.encoding import AppId
from ...base.language import tr, tr_count, tr_later
from ...buffer.actions import Change
from ...buffer.inspection import Attempt
from ...config import secrets
from ...delivery.composer import Unrenderable
from ...delivery.expiry import has_expired
from ...errors import InvalidEvent, WrongState
from ...runtime import actions
from ..context import HubContext
from ..core import current_hub
from ..endpoints import changes, operator_actions, url_challenge, validation, verification
from ..endpoints.changes import require_enabled, require_readable
from ..endpoints.formats import require_offered
from ..endpoints.record import EndpointFacts, EndpointRecord
from ..errors import InvalidEndpoint, LimitReached, NotFound
from ..events import publishing
from ..history.attempt_errors import for_customers
from ..jobs import starting
from ..jobs.progress import StartedJob
from ..records import Count, Job, LoggedEvent, State, digest
from ..search import event_search
from ..search.event_search import NOT_GIVEN, HasAppId, HasEventId, NotGiven, Time
from ..search.search_terms import EventSearch, id_query, published_id
from ..status import health, pings
from ..status.health import Health
from .fields import CustomerFields, EndpointFields, StaffOptions
from .limits import DEFAULT_LIMITS, limited_search, rate_limited

# The result types, which Django's subclass replaces with its models and a queryset.
if TYPE_CHECKING:
    import typing_extensions as typing

    EndpointT = typing.TypeVar("EndpointT", bound=EndpointFacts, default=EndpointRecord)
    JobT = typing.TypeVar("JobT", default=StartedJob)
    EventT = typing.TypeVar("EventT", default=LoggedEvent)
    EventListT = typing.TypeVar("EventListT", default=list[LoggedEvent])
else:
    EndpointT, JobT, EventT, EventListT = map(
        TypeVar, ["EndpointT", "JobT", "EventT", "EventListT"]
    )

STAFF_OPTIONS = tuple(StaffOptions.__annotations__)
_HELD_BY_STAFF = tr_later("Our staff have stopped this endpoint. Please ask them about it.")
_MOST_OLD_SECRETS = 4


def endpoint_limit_text(count: int) -> str:
    """Return the translated sentence that tells a customer how many endpoints they may have."""
    return tr_count(
        "You can have at most {count} endpoint.", "You can have at most {count} endpoints.", count
    )


def _require_requests(endpoint: EndpointRecord) -> EndpointRecord:
    """Return the endpoint, or raise `WrongState` if it polls or its URL is not yet verified."""
    if endpoint.polls:
        raise WrongState(tr("This endpoint polls, so no request is sent to it."))
    if endpoint.is_unverified:
        raise WrongState(tr("This endpoint gets no event until its URL is verified."))
    return endpoint


class TenantWebhooks(Generic[EndpointT, JobT, EventT, EventListT]):
    """Manages one tenant's endpoints and events. The methods name an endpoint by its `app_id`.

    You can show a customer the message of a `NotFound`, `LimitReached`, `WrongState` or
    `InvalidEndpoint`, but not of any other error. With `staff=True`, the rate limits and the limit
    on endpoints do not apply. Django's subclass returns models, and raises `ValidationError` in
    place of `InvalidEndpoint`.
    """

    most_endpoints = 20
    #: For each kind of action: how often a customer may do it, and in how many seconds.
    #: A kind that is left out has its default limit.
    limits = dict(DEFAULT_LIMITS)

    def __init__(
        self, tenant: AppId, *, staff: bool = False, hub: HubContext | None = None
    ) -> None:
        self.tenant, self.staff = validation.tenant_argument(tenant), staff
        self._actor, self._given_hub = "staff" if staff else "customer", hub

    def endpoints(self) -> list[EndpointT]:
        return list(
            map(self._for_caller, filter(self._may_see, self._hub.store.endpoints_of(self.tenant)))
        )

    def endpoint(self, app_id: str) -> EndpointT:
        """Return the endpoint, or raise `NotFound` if the tenant has no endpoint with this id."""
        return self._for_caller(self._record(app_id))

    def readable_endpoint(self, app_id: str) -> EndpointT:
        """Return the endpoint, for a caller that needs its URL or credentials.

        Raises `ConfigurationError` if they are encrypted with a key that this process lacks.
        """
        return self._for_caller(require_readable(self._record(app_id)))

    def health(self, app_id: str) -> Health:
        """Describe how the endpoint is doing, why, and what happens next."""
        return health.assess(self._hub, [self._record(app_id)], staff=self.staff)[0]

    @conceals_variables
    def create(
        self, /, *, idempotency_key: str | None = None, **fields: "typing.Unpack[EndpointFields]"
    ) -> EndpointT:
        """Add an endpoint, and return it.

        A repeated `idempotency_key` adds nothing, and returns the endpoint from the first call.
        """
        hub = self._hub
        values = self._allowed_fields(fields) | {"tenant": self.tenant}
        endpoint = changes.build_endpoint(hub, values, by_customer=not self.staff)
        if endpoint.polls and secrets.as_given(fields.get("secret")):
            raise InvalidEndpoint({"secret": changes.OWN_SECRET})
        if idempotency_key not in (None, ""):
            # Endpoints for all tenants have keys of their own, so that a customer's idempotency
            # key can never return such an endpoint.
            key = digest(*[""] * bool(endpoint.all_tenants), self.tenant, str(idempotency_key))
            endpoint = replace(endpoint, creation_digest=key)
        with hub.store.atomic():
            return self._for_caller(self._check_new(endpoint) or hub.store.add_endpoint(endpoint))

    @conceals_variables
    def update(self, app_id: str, /, **fields: "typing.Unpack[EndpointFields]") -> EndpointT:
        """Change the given fields of the endpoint, and return the changed endpoint."""
        if "secret" in fields and not secrets.as_given(fields["secret"]):
            raise InvalidEndpoint(
                {"secret": "The secret cannot be empty. Rotate it for a new one."}
            )
        allowed = self._allowed_fields(fields, require_readable(self._record(app_id)).format_name)
        return self._for_caller(
            changes.change(self._hub, app_id, lambda _: allowed, by_customer=not self.staff)
        )

    def delete(self, app_id: str) -> None:
        """Delete the endpoint with its history, and the events that were only for this endpoint."""
        changes.delete(self._hub, self._record_unless_held(app_id).app_id)

    def pause(self, app_id: str) -> None:
        """Stop sending to the endpoint. New events wait, and are sent after `resume`."""
        self._change_unless_held(app_id, paused_by=self._actor)

    def resume(self, app_id: str) -> None:
        """Start sending again to an endpoint that was paused, or that answered 410 Gone."""
        if require_enabled(self._record_unless_held(app_id)).stop:
            self._change_unless_held(app_id, paused_by=None, gone_at=None)
        elif self.health(app_id).state == "gone":  # So far only Redis knows of the 410.
            actions.act(self._hub.runtime, "resume", app_id)
        else:
            raise WrongState(tr("This endpoint is not paused."))

    def disable(self, app_id: str) -> None:
        """Stop sending to the endpoint, and record new events as not sent.

        The missed events are sent only by `enable` with `catch_up`, or by `recover`.
        """
        self._change_unless_held(app_id, enabled=False, disabled_by=self._actor)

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

    def retry(self, app_id: str) -> None:
        """Try a failing endpoint now, without waiting for its next scheduled retry."""
        endpoint = _require_requests(require_enabled(self._record(app_id)))
        with self._rate_limited("retries and resends"):
            try:
                operator_actions.act(self._hub, "retry", endpoint)
            except WrongState:
                raise WrongState(tr("No request is waiting to be tried again just now.")) from None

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

    def replay(self, app_id: str) -> int:
        """Queue the endpoint's set-aside events to be sent again, and return their number."""
        endpoint = require_enabled(self._record(app_id))
        with self._rate_limited("recoveries"):
            with suppress(WrongState):
                return operator_actions.act(self._hub, "replay", endpoint).events
            raise WrongState(tr("No events are set aside."))

    def rotate_secret(
        self,
        app_id: str,
        grace: timedelta | float = timedelta(hours=24),
        ed25519: bool | None = None,
    ) -> str:
        """Give the endpoint a new signing secret, and return that secret.

        Requests are signed with the old secret too until `grace` has passed. `ed25519` chooses the
        kind of the new secret; by default it is of the same kind as the old secret.
        """
        endpoint = self._record(app_id)
        if grace and len(require_readable(endpoint).live_secrets()) > _MOST_OLD_SECRETS:
            raise LimitReached(
                tr("Too many old secrets are still in use. End the old secrets first.")
            )
        return changes.rotate_secret(self._hub, app_id, grace, ed25519).secret

    def end_old_secrets(self, app_id: str) -> None:
        """Stop signing with rotated secrets now, before their grace period ends."""
        changes.end_old_secrets(self._hub, require_readable(self._record(app_id)).app_id)

    def send_test(
        self, app_id: str, event_type: str | None = None, *, timeout: float = 10
    ) -> Attempt:
        """Send a test event at once, wait for the response, and return the attempt.

        The event is `webhook.ping`, or the example that the `event_types` setting has for
        `event_type`.
        """
        endpoint = _require_requests(require_enabled(self._record_unless_held(app_id)))
        try:
            event = publishing.example_event(self._hub.settings, endpoint, event_type)
        except ValueError as error:
            raise WrongState(tr("The event type {problem}.", problem=error)) from None
        try:
            with self._rate_limited("test events"):
                attempt = actions.ping(self._hub.runtime, app_id, event, timeout)
        except Unrenderable as error:
            text = tr("The endpoint's format cannot make that test event.")
            why = f"{text[:-1]}: {str(error).rstrip('.')}."
            raise WrongState(why if self.staff else text) from None
        pings.note_result(self._hub, endpoint, attempt)
        return replace(attempt, error=self.explain(attempt.error)) if attempt.error else attempt

    def verify(self, app_id: str) -> str | None:
        """Send the verification challenge to an unverified URL now.

        Return why the verification failed, or `None` if the URL is verified.
        """
        endpoint = require_readable(require_enabled(self._record_unless_held(app_id)))
        if not endpoint.is_unverified:
            return None
        with self._rate_limited("test events"):
            error = url_challenge.challenge_now(self._hub, endpoint)
        if error == verification.NEEDS_APPROVAL:
            return tr(error)
        return error and self.explain(error)

    def waive_verification(self, app_id: str) -> None:
        """Mark the endpoint's URL as verified without a challenge. Only staff may do this."""
        if not self.staff:
            raise WrongState("Only staff can waive the verification of a URL.")
        changes.change(
            self._hub,
            self._record(app_id).app_id,
            lambda endpoint: dict.fromkeys(verification.FIELDS if endpoint.is_unverified else ()),
        )

    def recover(
        self,
        app_id: str,
        since: datetime,
        until: datetime | None = None,
        *,
        everything: bool = False,
    ) -> JobT:
        """Start a job that sends the events which the endpoint missed in a period.

        With `everything`, the job also sends the events that were delivered. The result has the
        job's `total`, `is_exact` and `remaining()`.
        """
        return self._send_period(app_id, "recover", self._period(since, until), everything)

    def backfill(self, app_id: str, since: datetime, until: datetime | None = None) -> JobT:
        """Start a job that sends a period's stored events which were never meant for the endpoint.

        The job sends those that match the endpoint's present event types and filter. The result is
        the same as for `recover`.
        """
        return self._send_period(app_id, "backfill", self._period(since, until), False)

    def count_past_events(
        self, app_id: str, since: datetime, until: datetime | None = None
    ) -> dict[str, Count]:
        """Count the events that each way of sending a period's events would send now.

        The keys are `recover`, `everything` (for `recover` with that option) and `backfill`. The
        call counts as one of a customer's searches.
        """
        count = partial(starting.count_period, self._hub, self._record(app_id))
        period = self._period(since, until)
        with self._rate_limited("searches"):
            return {
                "recover": count("recover", period, everything=False),
                "everything": count("recover", period, everything=True),
                "backfill": count("backfill", period, everything=False),
            }

    def dismiss_all(self, app_id: str, waiting: bool = False) -> JobT:
        """Start a job that dismisses all of the endpoint's events that are set aside or not sent.

        With `waiting`, the job also dismisses the events that wait to be sent. The result is the
        same as for `recover`.
        """
        endpoint = self._record_unless_held(app_id) if waiting else self._record(app_id)
        return self._as_job(starting.dismiss_all(self._hub, endpoint.app_id, waiting=bool(waiting)))

    def events(
        self,
        *,
        text: AppId | NotGiven = NOT_GIVEN,
        words: AppId | NotGiven = NOT_GIVEN,
        data: Mapping[str, object] | NotGiven = NOT_GIVEN,
        event_type: str | NotGiven = NOT_GIVEN,
        endpoint: str | HasAppId | NotGiven = NOT_GIVEN,
        state: State | NotGiven = NOT_GIVEN,
        since: Time | None = None,
        until: Time | None = None,
        before: str | HasEventId | None = None,
        limit: int | None = None,
        length: int | None = None,
    ) -> EventListT:
        """Find the tenant's published events, newest first.

        The filters are the same as for `history.events`. With `length`, each event's `body` is cut
        to that many characters. A customer's search by `text`, `words` or `data` raises
        `LimitReached` if it takes more than a few seconds, or if the tenant searches too often.
        """
        filters = {
            "tenant": self.tenant,
            "text": text,
            "words": words,
            "data": data,
            "event_type": event_type,
            "endpoint": endpoint,
            "state": state,
            "since": since,
            "until": until,
            "before": before,
        }
        hub = self._hub
        search = event_search.parse_search(hub, filters, sees_all=self.staff)
        max_rows = event_search.parse_limit(limit)
        with self._limited_search(search) as seconds:
            return cast(EventListT, hub.store.find_events(search, max_rows, length, seconds))

    def event(self, event_id: str, *, length: int | None = None) -> EventT:
        """Return one of the tenant's events, or raise `NotFound`."""
        is_an_id = id_query(event_id).event_id
        for event in (
            cast(Any, self.events(text=event_id, limit=1, length=length)) if is_an_id else ()
        ):
            return cast(EventT, event)
        raise NotFound(tr("There is no such event."))

    def send_again(self, event_id: str, app_id: str) -> None:
        """Queue one stored event for the endpoint, in a new request with the same event id.

        The event is sent even if it was never meant for this endpoint, or if a later event has
        replaced it. Raise `WrongState` if the event has expired.
        """
        hub, endpoint = self._hub, require_enabled(self._endpoint_for_event(event_id, app_id))
        if any(has_expired(hub.settings, event.body) for event in hub.store.events([event_id])):
            raise WrongState(tr("That event has expired, so it is no longer sent."))
        with self._rate_limited("retries and resends"), hub.store.atomic():
            if app_id in hub.store.states(event_id):
                is_queued = bool(hub.store.send_again(app_id, event_id))
            else:
                is_queued = hub.store.add_delivery(
                    changes.lock_endpoint(hub, app_id).app_id, event_id
                )
            if not is_queued:
                raise WrongState(tr("That event is already waiting to be sent."))
            hub.wake_after_commit([] if endpoint.polls else [app_id])

    def dismiss(self, event_id: str, app_id: str) -> None:
        """Give up delivering an event that is set aside or was not sent to the endpoint.

        After that, only `send_again` sends the event.
        """
        self._endpoint_for_event(event_id, app_id)
        if app_id not in self._hub.store.states(event_id):
            raise NotFound(tr("That event was not meant for this endpoint."))
        if not self._hub.store.dismiss(app_id, event_id):
            raise WrongState(tr("Only an event that is set aside or not sent can be dismissed."))

    def revoke_links(self) -> None:
        """Revoke the tenant's existing portal links, and end the sessions that they started."""
        self._hub.store.revoke_links(digest(self.tenant), time.time())

    def is_revoked(self, made: float) -> bool:
        """Return whether a portal link created at the Unix time `made` has been revoked."""
        until = self._hub.store.links_revoked_until(digest(self.tenant))
        return until is not None and made <= until

    def explain(self, error: str) -> str:
        """Return an attempt's error: in full for staff, without internal details for a customer."""
        return error if self.staff else for_customers(error)

    @property
    def _hub(self) -> HubContext:
        return self._given_hub or current_hub()

    def _as_endpoint(self, record: EndpointRecord) -> EndpointT:
        return cast(EndpointT, record)

    def _as_job(self, job: Job) -> JobT:
        return cast(JobT, StartedJob(**vars(job), hub=self._hub))

    def _check_new(self, new: EndpointRecord) -> EndpointRecord | None:
        """Return the endpoint that an earlier call added with the same idempotency key, if any.

        Otherwise raise `LimitReached` if the caller may add no further endpoint. Other callers wait
        until the transaction ends, so that neither answer is outdated before then.
        """
        if self.staff and not new.creation_digest:
            return None
        existing = list(filter(self._may_see, self._hub.store.lock_for_adding(self.tenant)))
        for endpoint in existing:
            if new.creation_digest and endpoint.creation_digest == new.creation_digest:
                return endpoint
        if len(existing) >= self.most_endpoints and not self.staff:
            raise LimitReached(endpoint_limit_text(self.most_endpoints))
        return None

    def _send_period(
        self, app_id: str, kind: starting.PeriodKind, period: starting.Period, everything: bool
    ) -> JobT:
        require_enabled(self._record(app_id))
        with self._rate_limited("recoveries") as refund:
            job = starting.send_period(self._hub, app_id, kind, period, everything=bool(everything))
            if not job.id:  # The job found nothing, and so was not stored.
                refund()
        return self._as_job(job)

    def _period(self, since: object, until: object) -> tuple[datetime, datetime]:
        """Parse the bounds of a job's period. The end defaults to now."""
        start = event_search.parse_time(self._hub, "since", since)
        end = (
            self._hub.store.now()
            if until is None
            else event_search.parse_time(self._hub, "until", until)
        )
        if start > end:
            raise InvalidEvent("The start of the period must not be after its end.")
        return start, end

    def _record(self, app_id: str) -> EndpointRecord:
        endpoints = self._hub.store.endpoints([app_id]) if app_id.isprintable() else []
        if not endpoints or not self._may_see(endpoints[0]):
            raise NotFound(tr("There is no such endpoint."))
        return endpoints[0]

    def _endpoint_for_event(self, event_id: str, app_id: str) -> EndpointRecord:
        """Return the endpoint, or raise `NotFound` unless it may get this stored event."""
        events = self._hub.store.events([event_id]) if event_id.isprintable() else []
        endpoint = self._record(app_id)
        if not events or not (events[0].tenant == self.tenant or endpoint.all_tenants):
            raise NotFound(tr("There is no such event."))
        return endpoint

    def _may_see(self, endpoint: EndpointRecord) -> bool:
        return self.staff if endpoint.all_tenants else endpoint.tenant == self.tenant

    def _for_caller(self, endpoint: EndpointRecord) -> EndpointT:
        """Convert an endpoint's record to the type that the public methods return.

        `metadata` is for staff only, so it is removed unless `self.staff` is set.
        """
        return self._as_endpoint(endpoint if self.staff else replace(endpoint, metadata=None))

    def _allowed_fields(
        self, fields: Mapping[str, Any], current_format: str | None = None
    ) -> dict[str, Any]:
        """Return the fields, or raise `InvalidEndpoint` if the caller may not set some of them."""
        settable = EndpointFields if self.staff else CustomerFields
        if refused := fields.keys() - settable.__annotations__.keys():
            raise InvalidEndpoint({"": f"These cannot be set: {', '.join(sorted(refused))}."})
        wanted = str(fields.get("format") or "").strip().lower()
        if wanted and not self.staff:
            require_offered(self._hub.settings, wanted, current_format)
        return dict(fields)

    def _record_unless_held(self, app_id: str) -> EndpointRecord:
        """Return the endpoint's record, for an action that changes how its events are sent.

        Raises `WrongState` if this object acts for a customer, and staff have paused or disabled
        the endpoint.
        """
        endpoint = self._record(app_id)
        if not self.staff and health.is_held_by_staff(endpoint):
            raise WrongState(tr(_HELD_BY_STAFF))
        return endpoint

    def _change_unless_held(self, app_id: str, **fields: Any) -> None:
        self._change(self._record_unless_held(app_id).app_id, **fields)

    def _change(self, app_id: str, **fields: Any) -> EndpointRecord:
        def unless_held_meanwhile(endpoint: EndpointRecord) -> dict[str, Any]:
            if not self.staff and health.is_held_by_staff(endpoint):
                raise WrongState(tr(_HELD_BY_STAFF))
            return fields

        return changes.change(self._hub, app_id, unless_held_meanwhile)

    def _rate_limited(self, kind: str) -> AbstractContextManager[Callable[[], None]]:
        return rate_limited(self._hub, self.tenant, kind, None if self.staff else self._limit(kind))

    def _limited_search(self, search: EventSearch) -> AbstractContextManager[float | None]:
        """Return a context manager that applies the limits on a customer's search to its block.

        The context manager yields the seconds that the search may take, or `None` for no limit.
        """
        if self.staff or not event_search.reads_content(search):
            return nullcontext()
        limit = self._limit("searches")
        return limited_search(self._hub, self.tenant, limit, is_later_page=bool(search.before))

    def _limit(self, kind: str) -> tuple[int, int]:
        return self.limits.get(kind, DEFAULT_LIMITS[kind])
