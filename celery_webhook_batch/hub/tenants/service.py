"""`TenantWebhooks`: what a tenant, or staff on the tenant's behalf, may do.

The portal, the API, the admin and the commands all go through this class, so they share its rules.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from ...base.encoding import AppId
from ...base.language import tr
from ...config import secrets
from ...errors import InvalidEvent
from ..endpoints import changes, destinations
from ..endpoints.changes import require_enabled, require_readable
from ..endpoints.formats import require_offered
from ..endpoints.record import EndpointFacts, EndpointRecord
from ..errors import InvalidEndpoint, LimitReached, NotFound
from ..jobs import starting
from ..jobs.progress import StartedJob
from ..records import Count, Job, LoggedEvent, State, digest
from ..search import event_search
from ..search.event_search import NOT_GIVEN, HasAppId, HasEventId, NotGiven, Time
from ..search.search_terms import id_query
from . import audit, plans
from .account_calls import AccountCalls
from .delivery_calls import DeliveryCalls
from .fields import CustomerFields, EndpointFields, StaffOptions
from .scope import open_to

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
_MOST_OLD_SECRETS = 4


class TenantWebhooks(DeliveryCalls, AccountCalls, Generic[EndpointT, JobT, EventT, EventListT]):
    """Manages one tenant's endpoints and events. The methods name an endpoint by its `app_id`.

    You can show a customer the message of a `NotFound`, `LimitReached`, `WrongState` or
    `InvalidEndpoint`, but not of any other error. Django's subclass returns models, and raises
    `ValidationError` in place of `InvalidEndpoint`.

    In place of the tenant you can pass an `Access`, which can limit what the object allows. `actor`
    names the person in the audit log. With `staff=True`, changes to endpoints are exempt from the
    rate limits and from the limits of the tenant's plan.
    """

    @open_to("readers")
    def endpoints(self) -> list[EndpointT]:
        stored = self._hub.store.endpoints_of(self.tenant)
        return [self._for_caller(endpoint) for endpoint in stored if self._may_see(endpoint)]

    @open_to("readers")
    def endpoint(self, app_id: str) -> EndpointT:
        """Return the endpoint, or raise `NotFound` if the tenant has no endpoint with this id."""
        return self._for_caller(self._record(app_id))

    @open_to("readers")
    def readable_endpoint(self, app_id: str) -> EndpointT:
        """Return the endpoint, for a caller that needs its URL or credentials.

        Raises `ConfigurationError` if they are encrypted with a key that this process lacks.
        """
        return self._for_caller(require_readable(self._record(app_id)))

    @open_to("writers")
    def create(
        self, /, *, idempotency_key: str | None = None, **fields: "typing.Unpack[EndpointFields]"
    ) -> EndpointT:
        """Add an endpoint, and return it.

        A repeated `idempotency_key` adds nothing, and returns the endpoint from the first call.
        """
        return self.find_or_create(idempotency_key=idempotency_key, **fields)[0]

    @open_to("writers")
    def find_or_create(
        self, /, *, idempotency_key: str | None = None, **fields: "typing.Unpack[EndpointFields]"
    ) -> tuple[EndpointT, bool]:
        """Do the same as `create`, but return (the endpoint, whether this call added it)."""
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
        if endpoint.has_destination and not self._is_a_repeat(endpoint):
            self._test_destination(None, endpoint)
        with hub.store.atomic():
            if earlier := self._check_new(endpoint):
                return self._for_caller(earlier), False
            audit.record_change(hub, None, stored := hub.store.add_endpoint(endpoint))
        return self._for_caller(stored), True

    @open_to("writers")
    def update(self, app_id: str, /, **fields: "typing.Unpack[EndpointFields]") -> EndpointT:
        """Change the given fields of the endpoint, and return the changed endpoint."""
        if "secret" in fields and not secrets.as_given(fields["secret"]):
            raise InvalidEndpoint(
                {"secret": "The secret cannot be empty. Rotate it for a new one."}
            )
        hub, current = self._hub, require_readable(self._own_record(app_id))
        allowed = self._allowed_fields(fields, current.format_name)
        if "destination" in allowed:
            self._test_destination(current, changes.apply_fields(hub, current, allowed))
        with self._locked_own(app_id) as old:
            new = changes.change(hub, app_id, lambda _: allowed, by_customer=not self.staff)
            if not self.staff:
                plans.check_endpoint(self._plan_of(new), old, new)
        return self._for_caller(new)

    @open_to("writers")
    def delete(self, app_id: str) -> None:
        """Delete the endpoint with its history, and the events that were only for this endpoint."""
        app_id = self._record_unless_held(app_id).app_id
        with self._locked_own(app_id):
            changes.delete(self._hub, app_id)

    @open_to("writers")
    def secret(self, app_id: str) -> str:
        """Return the endpoint's signing secret, and record in the audit log that it was read."""
        endpoint = require_readable(self._own_record(app_id))
        audit.record(self._hub, endpoint, "read_secret")
        return endpoint.secret

    @open_to("writers")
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
        endpoint = self._own_record(app_id)
        if grace and len(require_readable(endpoint).live_secrets()) > _MOST_OLD_SECRETS:
            raise LimitReached(
                tr("Too many old secrets are still in use. End the old secrets first.")
            )
        with self._locked_own(app_id):
            return changes.rotate_secret(self._hub, app_id, grace, ed25519).secret

    @open_to("writers")
    def end_old_secrets(self, app_id: str) -> None:
        """Stop signing with rotated secrets now, before their grace period ends."""
        app_id = require_readable(self._own_record(app_id)).app_id
        with self._locked_own(app_id):
            changes.end_old_secrets(self._hub, app_id)

    @open_to("writers")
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

    @open_to("writers")
    def backfill(self, app_id: str, since: datetime, until: datetime | None = None) -> JobT:
        """Start a job that sends past events to an endpoint that was not subscribed to them then.

        The job sends the period's stored events that match the endpoint's present event types and
        filter, but that have never been addressed to the endpoint. The result has the job's
        `total`, `is_exact` and `remaining()`.
        """
        return self._send_period(app_id, "backfill", self._period(since, until), False)

    @open_to("readers")
    def count_past_events(
        self, app_id: str, since: datetime, until: datetime | None = None
    ) -> dict[str, Count]:
        """Count the events that `recover` and `backfill` would send for this period if called now.

        The result's keys are `recover`, `everything` (for `recover` with `everything=True`) and
        `backfill`. For a customer, the call counts toward the rate limit on searches.
        """
        count = partial(starting.count_period, self._hub, self._record(app_id))
        period = self._period(since, until)
        with self._rate_limited("searches"):
            return {
                "recover": count("recover", period, everything=False),
                "everything": count("recover", period, everything=True),
                "backfill": count("backfill", period, everything=False),
            }

    @open_to("writers")
    def dismiss_all(self, app_id: str, waiting: bool = False) -> JobT:
        """Start a job that dismisses all of the endpoint's events that are set aside or not sent.

        With `waiting`, the job also dismisses the events that wait to be sent. The result has the
        job's `total`, `is_exact` and `remaining()`.
        """
        endpoint = self._record_unless_held(app_id) if waiting else self._own_record(app_id)
        return self._as_job(starting.dismiss_all(self._hub, endpoint.app_id, waiting=bool(waiting)))

    @open_to("limited readers")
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
        search = self._narrowed(event_search.parse_search(hub, filters, sees_all=self.staff))
        max_rows = event_search.parse_limit(limit)
        with self._limited_search(search) as seconds:
            found = hub.store.find_events(search, max_rows, length, seconds)
        if self.access.event_types is not None:  # Such an access learns nothing about endpoints.
            found = [replace(event, deliveries={}) for event in found]
        return cast(EventListT, found)

    @open_to("limited readers")
    def event(self, event_id: str, *, length: int | None = None) -> EventT:
        """Return one of the tenant's events, or raise `NotFound`."""
        if id_query(event_id).event_id:
            for event in cast(Any, self.events(text=event_id, limit=1, length=length)):
                return cast(EventT, event)
        raise NotFound(tr("There is no such event."))

    def _as_endpoint(self, record: EndpointRecord) -> EndpointT:
        return cast(EndpointT, record)

    def _as_job(self, job: Job) -> JobT:
        return cast(JobT, StartedJob(**vars(job), hub=self._hub))

    def _is_a_repeat(self, new: EndpointRecord) -> bool:
        """Return whether a call with the same idempotency key has already added the endpoint."""
        stored = self._hub.store.endpoints_of(self.tenant) if new.creation_digest else []
        return any(endpoint.creation_digest == new.creation_digest for endpoint in stored)

    def _test_destination(self, old: EndpointRecord | None, new: EndpointRecord) -> None:
        """Raise `InvalidEndpoint` if a new or changed destination does not work.

        The test makes requests to the destination's service. It therefore counts toward the rate
        limit on test events, and must run before any row is locked.
        """
        if new.has_destination and new.destination != (old and old.destination):
            if not self.staff:
                plans.check_endpoint(self._plan_of(new), old, new)
            if not new.all_tenants and self.standing().suspended_at:
                return  # No request is made for a suspended tenant. Workers test it later.
            with self._rate_limited("test events"):
                destinations.require_working(self._hub, new, staff=self.staff)

    def _check_new(self, new: EndpointRecord) -> EndpointRecord | None:
        """Return the endpoint that an earlier call added with the same idempotency key, if any.

        Otherwise check that the caller may add the endpoint, and return `None`. Raises
        `LimitReached` if the tenant has too many endpoints. A lock makes concurrent calls wait
        until this transaction ends, so they cannot add a duplicate or exceed the limit in the
        meantime.
        """
        if self.staff and not new.creation_digest:
            return None
        existing = list(filter(self._may_see, self._hub.store.lock_for_adding(self.tenant)))
        for endpoint in existing:
            if new.creation_digest and endpoint.creation_digest == new.creation_digest:
                return endpoint
        if not self.staff:
            plan = self.standing().plan
            most = cast(int, plan.most_endpoints)
            if plans.count_own(existing) >= most:
                raise LimitReached(plans.endpoint_limit_text(most))
            plans.check_endpoint(plan, None, new)
        return None

    def _send_period(
        self, app_id: str, kind: starting.PeriodKind, period: starting.Period, everything: bool
    ) -> JobT:
        require_enabled(self._own_record(app_id))
        with self._rate_limited("recoveries") as refund:
            job = starting.send_period(self._hub, app_id, kind, period, everything=bool(everything))
            if not job.id:  # The job found nothing, and so was not stored.
                refund()
        return self._as_job(job)

    def _period(self, since: object, until: object) -> tuple[datetime, datetime]:
        """Parse the bounds of a job's period. The end defaults to now."""
        hub = self._hub
        start = event_search.parse_time(hub, "since", since)
        end = hub.store.now() if until is None else event_search.parse_time(hub, "until", until)
        if start > end:
            raise InvalidEvent("The start of the period must not be after its end.")
        return start, end

    def _for_caller(self, endpoint: EndpointRecord) -> EndpointT:
        """Convert an endpoint's record to the type that the public methods return.

        `metadata` is for staff only, so it is removed unless `self.staff` is set. The credentials
        are removed for a read-only access, and for a customer if the endpoint is staff's.
        """
        if self.access.read_only or (endpoint.staff_owned and not self.staff):
            endpoint = endpoint.without_credentials()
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
