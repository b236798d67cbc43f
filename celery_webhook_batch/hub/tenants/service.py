"""The rules for what a tenant, or staff on its behalf, may do."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from ...base.concealing import conceals_variables
from ...base.encoding import AppId
from ...base.language import tr, tr_count, tr_later
from ...buffer.actions import Change
from ...buffer.inspection import Attempt
from ...config import secrets
from ...delivery.composer import Unrenderable
from ...errors import InvalidEvent, WrongState
from ...runtime import actions
from ..context import HubContext
from ..core import current_hub
from ..endpoints import changes, operator_actions, url_challenge, validation, verification
from ..endpoints.changes import require_enabled, require_readable
from ..endpoints.formats import require_offered
from ..endpoints.record import EndpointFacts, EndpointRecord, new_app_id
from ..errors import InvalidEndpoint, LimitReached, NotFound
from ..events import publishing
from ..history.attempt_errors import for_customers
from ..jobs import recovering
from ..records import LoggedEvent, Recovery, digest
from ..search import event_search
from ..search.search_terms import id_query, published_id
from ..status import health
from ..status.health import Health
from .limits import turn


@dataclass(frozen=True, kw_only=True)
class StartedRecovery(Recovery):
    hub: HubContext = field(repr=False, compare=False)

    def remaining(self) -> int:
        """Count its events that have yet to be delivered or set aside."""
        return recovering.progress(self.hub, self).remaining


# The types in which a caller gets an endpoint, a recovery, an event and a list of events.
if TYPE_CHECKING:
    import typing_extensions as typing

    E = typing.TypeVar("E", bound=EndpointFacts, default=EndpointRecord)
    R = typing.TypeVar("R", default=StartedRecovery)
    V = typing.TypeVar("V", default=LoggedEvent)
    L = typing.TypeVar("L", default=list[LoggedEvent])
else:
    E, R, V, L = map(TypeVar, "ERVL")

_CUSTOMERS_FIELDS = {
    *("url", "description", "event_types", "headers", "envelope", "rate_limit", "notify_email"),
    *(
        "oauth2",
        "client_cert",
        "ca_cert",
        "format",
        "filter",
        "notify_language",
        "kind",
        "is_rest_hook",
    ),
}
STAFF_OPTIONS = ("max_events", "max_bytes", "concurrency", "set_aside_after", "success_statuses")
_STAFFS_FIELDS = {
    *_CUSTOMERS_FIELDS,
    *STAFF_OPTIONS,
    "metadata",
    "all_tenants",
    "secret",
    "enabled",
}
_HELD = tr_later("Our staff have stopped this endpoint. Please ask them about it.")
_MOST_OLD_SECRETS = 4


def at_most(count: int) -> str:
    return tr_count(
        "You can have at most {count} endpoint.", "You can have at most {count} endpoints.", count
    )


def _require_requests(endpoint: EndpointRecord) -> EndpointRecord:
    if endpoint.polls:
        raise WrongState(tr("This endpoint polls, so no request is sent to it."))
    if endpoint.is_unverified:
        raise WrongState(tr("This endpoint gets no event until its URL is verified."))
    return endpoint


class TenantWebhooks(Generic[E, R, V, L]):
    """One tenant's endpoints and events. An endpoint is named by its `app_id`.

    The messages of `NotFound`, `LimitReached`, `WrongState` and `InvalidEndpoint` (in Django,
    `ValidationError`) are for the customer. Those of other errors are not. With `staff`, no limit
    applies. Django's subclass changes only the types of the results and of that error.
    """

    most_endpoints = 20
    #: How many of each, and in how many seconds.
    limits = {"test events": (10, 60), "recoveries": (10, 3600), "retries and resends": (60, 60)}

    def __init__(
        self, tenant: AppId, *, staff: bool = False, hub: HubContext | None = None
    ) -> None:
        self.tenant, self.staff = validation.tenant_argument(tenant), staff
        self._person, self._given_hub = "staff" if staff else "customer", hub

    def endpoints(self) -> list[E]:
        return list(
            map(self._shown, filter(self._may_see, self._hub.store.endpoints_of(self.tenant)))
        )

    def endpoint(self, app_id: str) -> E:
        return self._shown(self._record(app_id))

    def readable_endpoint(self, app_id: str) -> E:
        """For a caller that needs its URL or its credentials."""
        return self._shown(require_readable(self._record(app_id)))

    def health(self, app_id: str) -> Health:
        return health.of(self._hub, [self._record(app_id)], staff=self.staff)[0]

    @conceals_variables
    def create(self, /, *, idempotency_key: str | None = None, **fields: Any) -> E:
        """With a key that has made an endpoint before, it returns that one."""
        hub, once = (
            self._hub,
            new_app_id() if idempotency_key in (None, "") else str(idempotency_key),
        )
        given = self._allowed(fields) | {"tenant": self.tenant}
        endpoint = changes.made(hub, given, by_customer=not self.staff)
        if endpoint.polls and secrets.as_given(fields.get("secret")):
            raise InvalidEndpoint({"secret": changes.OWN_SECRET})
        # No key of a customer's may lead to an endpoint that they must not see.
        key = digest(*[""] * bool(endpoint.all_tenants), self.tenant, once)
        endpoint = replace(endpoint, creation_digest=key)
        with hub.store.atomic():
            # Locked, so that two requests cannot both take the last place.
            found = hub.store.endpoints_of(self.tenant, lock=True)
            others = [one for one in found if one.creation_digest != key and self._may_see(one)]
            if len(others) >= self.most_endpoints and not self.staff:
                raise LimitReached(at_most(self.most_endpoints))
            return self._shown(hub.store.add_endpoint(endpoint))

    @conceals_variables
    def update(self, app_id: str, /, **fields: Any) -> E:
        """Change these fields, and no other."""
        if "secret" in fields and not secrets.as_given(fields["secret"]):
            raise InvalidEndpoint(
                {"secret": "The secret cannot be empty. Rotate it for a new one."}
            )
        allowed = self._allowed(fields, require_readable(self._record(app_id)).format_name)
        return self._shown(
            changes.change(self._hub, app_id, lambda _: allowed, by_customer=not self.staff)
        )

    def delete(self, app_id: str) -> None:
        changes.delete(self._hub, self._unless_held(app_id).app_id)

    def pause(self, app_id: str) -> None:
        """Keep new events, and send them on `resume`."""
        self._steer(app_id, paused_by=self._person)

    def resume(self, app_id: str) -> None:
        if require_enabled(self._unless_held(app_id)).stop:
            self._steer(app_id, paused_by=None, gone_at=None)
        elif self.health(app_id).state == "gone":  # The 410 has not reached the row yet.
            actions.act(self._hub.runtime, "resume", app_id)
        else:
            raise WrongState(tr("This endpoint is not paused."))

    def disable(self, app_id: str) -> None:
        """Record new events as not sent, for `enable` or `recover` to send."""
        self._steer(app_id, enabled=False, disabled_by=self._person)

    def enable(self, app_id: str, catch_up: bool = False) -> int:
        """With `catch_up`, what it missed goes before any new event. Returns how many that is."""
        hub, app_id = self._hub, self._unless_held(app_id).app_id
        if not catch_up:
            self._change(app_id, enabled=True)
            return 0
        # One transaction, so that no worker finds it enabled and without the recovery. It sends
        # each event only once, and so needs no limit.
        with hub.store.atomic():
            self._change(app_id, enabled=True)
            return recovering.catch_up(hub, app_id).total

    def retry(self, app_id: str) -> None:
        """Try a failing endpoint now."""
        endpoint = _require_requests(require_enabled(self._record(app_id)))
        with self._turn("retries and resends"):
            try:
                operator_actions.act(self._hub, "retry", endpoint)
            except WrongState:
                raise WrongState(tr("No request is waiting to be tried again just now.")) from None

    def skip(self, app_id: str, event_id: str | None = None) -> Change:
        """Set the stuck request aside, so that later ones go. With `event_id`, only that event."""
        endpoint = _require_requests(require_enabled(self._unless_held(app_id)))
        [live] = self._hub.runtime.inspection.statuses([app_id])
        if event_id and event_id != published_id(live.refused_event or ""):
            raise WrongState(tr("That event no longer holds up the others."))
        with self._turn("retries and resends"):
            try:
                return operator_actions.act(self._hub, "skip", endpoint, id=live.webhook_id)
            except WrongState:
                raise WrongState(tr("No request is stuck just now.")) from None

    def replay(self, app_id: str) -> int:
        """Have the events that were set aside wait again. Returns how many."""
        endpoint = require_enabled(self._record(app_id))
        with self._turn("recoveries"):
            with suppress(WrongState):
                return operator_actions.act(self._hub, "replay", endpoint).events
            raise WrongState(tr("No events are set aside."))

    def rotate_secret(
        self,
        app_id: str,
        grace: timedelta | float = timedelta(hours=24),
        ed25519: bool | None = None,
    ) -> str:
        endpoint = self._record(app_id)
        if grace and len(require_readable(endpoint).live_secrets()) > _MOST_OLD_SECRETS:
            raise LimitReached(tr("Too many old secrets are still in use. End those first."))
        return changes.rotate_secret(self._hub, app_id, grace, ed25519).secret

    def end_old_secrets(self, app_id: str) -> None:
        changes.end_old_secrets(self._hub, require_readable(self._record(app_id)).app_id)

    def send_test(
        self, app_id: str, event_type: str | None = None, *, timeout: float = 10
    ) -> Attempt:
        """Send `webhook.ping`, or the catalogue's example of a type, and wait for the answer."""
        endpoint = _require_requests(require_enabled(self._unless_held(app_id)))
        try:
            event = publishing.example_event(self._hub.settings, endpoint, event_type)
        except ValueError as error:
            raise WrongState(tr("The event type {problem}.", problem=error)) from None
        try:
            with self._turn("test events"):
                got = actions.ping(self._hub.runtime, app_id, event, timeout)
        except Unrenderable as error:
            text = tr("The endpoint's format cannot make that test event.")
            why = f"{text[:-1]}: {str(error).rstrip('.')}."
            raise WrongState(why if self.staff else text) from None
        return replace(got, error=self.explain(got.error)) if got.error else got

    def verify(self, app_id: str) -> str | None:
        """Send an unverified URL its challenge now. Returns why that failed, or `None`."""
        endpoint = require_readable(require_enabled(self._unless_held(app_id)))
        if not endpoint.is_unverified:
            return None
        with self._turn("test events"):
            error = url_challenge.try_now(self._hub, endpoint)
        if error == verification.NEEDS_APPROVAL:
            return tr(error)
        return error and self.explain(error)

    def waive_verification(self, app_id: str) -> None:
        """For staff, who vouch for the URL."""
        if not self.staff:
            raise WrongState("Only staff can waive the verification of a URL.")
        changes.change(
            self._hub,
            self._record(app_id).app_id,
            lambda one: dict.fromkeys(verification.FIELDS if one.is_unverified else ()),
        )

    def recover(
        self,
        app_id: str,
        since: datetime,
        until: datetime | None = None,
        *,
        everything: bool = False,
    ) -> R:
        hub, period = self._hub, self._period(since, until)
        require_enabled(self._record(app_id))
        with self._turn("recoveries") as give_back:
            recovery = recovering.start(hub, app_id, *period, everything=everything)
            if not recovery.total:
                give_back()
        return self._as_recovery(recovery)

    def events(self, *, limit: int | None = None, length: int | None = None, **filters: Any) -> L:
        """Find events by the filters of `history.events`, except `tenant`. `length` cuts bodies."""
        own = dict(**filters, tenant=self.tenant)
        return cast(L, event_search.events(self._hub, own, limit, length, sees_all=self.staff))

    def event(self, event_id: str, *, length: int | None = None) -> V:
        is_an_id = id_query(event_id).event_id
        for found in (
            cast(Any, self.events(text=event_id, limit=1, length=length)) if is_an_id else ()
        ):
            return cast(V, found)
        raise NotFound(tr("There is no such event."))

    def send_again(self, event_id: str, app_id: str) -> None:
        """In a new request, with the same event id."""
        endpoint = require_enabled(self._meant_for(event_id, app_id))
        with self._turn("retries and resends"):
            if not self._hub.store.send_again(app_id, event_id):
                raise WrongState(tr("That event is already waiting to be sent."))
        self._hub.wake_after_commit([] if endpoint.polls else [app_id])

    def dismiss(self, event_id: str, app_id: str) -> None:
        """Give up an event that is set aside or was not sent. Only `send_again` sends it then."""
        self._meant_for(event_id, app_id)
        if not self._hub.store.dismiss(app_id, event_id):
            raise WrongState(tr("Only an event that is set aside or not sent can be dismissed."))

    def revoke_links(self) -> None:
        """Withdraw all links to the tenant's portal so far, and end the visits that they began."""
        self._hub.store.revoke_links(digest(self.tenant), time.time())

    def is_revoked(self, made: float) -> bool:
        """Whether a link that was made then, in seconds since the epoch, has been withdrawn."""
        until = self._hub.store.links_revoked_until(digest(self.tenant))
        return until is not None and made <= until

    def explain(self, error: str) -> str:
        """An attempt's error, as far as this caller may read it."""
        return error if self.staff else for_customers(error)

    @property
    def _hub(self) -> HubContext:
        return self._given_hub or current_hub()

    def _as_endpoint(self, record: EndpointRecord) -> E:
        return cast(E, record)

    def _as_recovery(self, record: Recovery) -> R:
        return cast(R, StartedRecovery(**vars(record), hub=self._hub))

    def _period(self, since: object, until: object) -> tuple[datetime, datetime]:
        start = event_search.moment(self._hub, "since", since)
        end = (
            self._hub.store.now()
            if until is None
            else event_search.moment(self._hub, "until", until)
        )
        if start > end:
            raise InvalidEvent("The start of the period must not be after its end.")
        return start, end

    def _record(self, app_id: str) -> EndpointRecord:
        found = self._hub.store.endpoints([app_id]) if app_id.isprintable() else []
        if not found or not self._may_see(found[0]):
            raise NotFound(tr("There is no such endpoint."))
        return found[0]

    def _meant_for(self, event_id: str, app_id: str) -> EndpointRecord:
        found = self._hub.store.events([event_id]) if event_id.isprintable() else []
        endpoint = self._record(app_id)
        if not found or not (found[0].tenant == self.tenant or endpoint.all_tenants):
            raise NotFound(tr("There is no such event."))
        if app_id not in self._hub.store.states(event_id):
            raise NotFound(tr("That event was not meant for this endpoint."))
        return endpoint

    def _may_see(self, endpoint: EndpointRecord) -> bool:
        return self.staff if endpoint.all_tenants else endpoint.tenant == self.tenant

    def _shown(self, endpoint: EndpointRecord) -> E:
        return self._as_endpoint(endpoint if self.staff else replace(endpoint, metadata=None))

    def _allowed(self, fields: dict[str, Any], own_format: str | None = None) -> dict[str, Any]:
        if refused := fields.keys() - (_STAFFS_FIELDS if self.staff else _CUSTOMERS_FIELDS):
            raise InvalidEndpoint({"": f"These cannot be set: {', '.join(sorted(refused))}."})
        wanted = str(fields.get("format") or "").strip().lower()
        if wanted and not self.staff:
            require_offered(self._hub.settings, wanted, own_format)
        return fields

    def _unless_held(self, app_id: str) -> EndpointRecord:
        endpoint = self._record(app_id)
        if not self.staff and health.is_held_by_staff(endpoint):
            raise WrongState(tr(_HELD))
        return endpoint

    def _steer(self, app_id: str, **fields: Any) -> None:
        self._change(self._unless_held(app_id).app_id, **fields)

    def _change(self, app_id: str, **fields: Any) -> None:
        def unless_held_meanwhile(endpoint: EndpointRecord) -> dict[str, Any]:
            if not self.staff and health.is_held_by_staff(endpoint):
                raise WrongState(tr(_HELD))
            return fields

        changes.change(self._hub, app_id, unless_held_meanwhile)

    def _turn(self, kind: str) -> AbstractContextManager[Callable[[], None]]:
        return turn(self._hub, self.tenant, kind, None if self.staff else self.limits[kind])
