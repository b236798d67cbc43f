"""The record of a stored endpoint, and the properties that follow from its fields."""

import json
import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from datetime import datetime, timezone
from operator import attrgetter
from typing import Any

from ...base.concealing import conceals_variables
from ...config import catalogue, certificates, parsing, secrets
from ...config.endpoint import Endpoint, for_destination
from ...config.urls import parse_url
from ...delivery.hub_protocol import HoldReason
from ...delivery.routes import ResolverFailed
from ...destinations import KINDS, Destination, InvalidDestination
from ...errors import ConfigurationError
from ...formats.format import STANDARD
from ..records import digest
from ..tenants.records import Standing
from .encryption import UNREADABLE, Unreadable

#: The fields that are stored encrypted, and are kept out of error reports.
CREDENTIALS = (
    "url",
    "secret",
    "retired_secrets",
    "headers",
    "oauth2",
    "client_cert",
    "destination",
)
#: The fields that override the setting of the same name, unless they are `None`.
OPTIONS = (
    *("max_events", "max_bytes", "concurrency"),
    *("rate_limit", "set_aside_after", "success_statuses"),
)
#: The fields that affect the requests which the endpoint gets.
REQUEST_FIELDS = frozenset({*CREDENTIALS, "ca_cert", "format", "metadata", "envelope", *OPTIONS})
_get_request_fields = attrgetter(*REQUEST_FIELDS)
#: The default `tenant` of an endpoint that gets all tenants' events.
NO_TENANT = "*"
_KIND_WIDTH = 4
_KINDS_BY_COLUMN = {kind[:_KIND_WIDTH]: kind for kind in KINDS}


def kind_to_column(kind: str | None) -> str | None:
    """Shorten an endpoint's kind to the four characters that fit in the column `kind`.

    The column is not widened for longer kinds, because migrations do not alter existing columns.
    """
    return kind and kind[:_KIND_WIDTH]


def kind_from_column(stored: str | None) -> str | None:
    return _KINDS_BY_COLUMN.get(stored or "", stored)


def new_app_id() -> str:
    return f"ep_{uuid.uuid4().hex}"


class EndpointFacts:
    """A stored endpoint's computed properties, shared by `EndpointRecord` and Django's model."""

    app_id: Any
    url: Any
    host: Any
    description: Any
    event_types: Any
    secret: Any
    retired_secrets: Any
    headers: Any
    oauth2: Any
    destination: Any
    client_cert: Any
    ca_cert: Any
    format: Any
    metadata: Any
    envelope: Any
    set_aside_after: Any
    enabled: Any
    disabled_by: Any
    disabled_reason: Any
    paused_by: Any
    gone_at: Any
    failing_since: Any
    last_error: Any
    kind: Any
    polled_at: Any
    challenge_due_at: Any
    tenant: Any
    all_tenants: Any
    staff_owned: Any
    rate_limit: Any
    #: The plan and the suspension that apply to the endpoint. The store reads them from the
    #: tenant's row for each record that it returns. Django's model does not have them.
    standing = Standing()

    @property
    def tenant_of_events(self) -> str | None:
        """The tenant whose events the endpoint gets, or `None` if it gets all tenants' events."""
        return None if self.all_tenants else str(self.tenant)

    @property
    def is_suspended(self) -> bool:
        """Whether the endpoint's tenant was suspended when the endpoint was read."""
        return self.standing.suspended_at is not None

    @property
    def polls(self) -> bool:
        """Whether the customer fetches events instead of getting requests.

        Rows from earlier versions have no `kind`, and do not poll.
        """
        return bool(self.kind == "poll")

    @property
    def has_destination(self) -> bool:
        """Whether the endpoint is a queue, a bucket or a bus, and so has no URL."""
        return self.kind in KINDS

    def as_destination(self) -> Destination | None:
        """Return the stored destination, or `None` if there is none or it cannot be decrypted."""
        is_readable = self.has_destination and isinstance(self.destination, dict)
        return KINDS[self.kind](self.destination) if is_readable else None

    @property
    def chosen_url(self) -> str:
        """The URL, entered by the endpoint's owner, to which requests go.

        For a destination such as a queue, this is its `endpoint_url`. That is "" if the destination
        uses AWS's standard address.
        """
        destination = self.as_destination()
        return destination["endpoint_url"] if destination else str(self.url)

    @property
    def is_unverified(self) -> bool:
        """Whether the endpoint's URL must still answer the verification challenge."""
        return self.challenge_due_at is not None

    @property
    def origin(self) -> str:
        """The scheme, host and port of the URL, or the address of the destination.

        The rest of a URL is never shown, as it may hold a token.
        """
        if self.polls:
            return "Polling"
        if destination := self.as_destination():
            return destination.address
        try:
            return parse_url(self.url).origin
        except ValueError:
            return f"//{self.host}" if self.host else "(no valid URL)"

    @property
    def host_of_url(self) -> str:
        """The host in the current URL.

        The `host` column differs from this value if the URL was changed directly in the database.
        """
        return str(self.host or "") if self.has_destination else self.origin.partition("//")[2]

    @property
    def label(self) -> str:
        """A name for display: the URL's origin, the description and the start of the app id.

        The URL's path is left out, because it may hold a token.
        """
        return f"{self.origin} ({', '.join(filter(None, (self.description, self.app_id[:11])))})"

    @property
    def is_unreadable(self) -> bool:
        """Whether the credentials were encrypted with a key that this process lacks."""
        return any(isinstance(getattr(self, name), Unreadable) for name in CREDENTIALS)

    @property
    def format_name(self) -> str:
        """The name of the endpoint's format, or of the standard format if the row names none.

        Rows that earlier versions of this package wrote have no format.
        """
        return str(self.format or STANDARD)

    @property
    def uses_ed25519(self) -> bool:
        return self.secret.startswith(secrets.PRIVATE_PREFIX) and secrets.is_signing_key(
            self.secret
        )

    @property
    def public_key(self) -> str | None:
        """The receiver's key for verifying ed25519 signatures, or `None` for a shared secret."""
        return secrets.public_key(self.secret) if self.uses_ed25519 else None

    @property
    def old_secrets_end(self) -> datetime | None:
        """When the last rotated secret stops signing requests, or `None` if none still does."""
        retired = () if self.is_unreadable else self.retired_secrets
        end = max((until for _, until in retired), default=0)
        return datetime.fromtimestamp(end, timezone.utc) if end > time.time() else None

    @property
    def stop(self) -> HoldReason | None:
        """Why the endpoint was stopped: disabled, paused by a person, or gone after a 410.

        `None` means that it was not stopped. Enabling or resuming the endpoint ends a stop.
        """
        if not self.enabled:
            return "disabled"
        return "operator" if self.paused_by else "gone" if self.gone_at else None

    @property
    def hold(self) -> HoldReason | None:
        """Why workers send nothing to the endpoint, or `None` if they do send.

        The possible reasons are that the endpoint is disabled, is paused, is gone (it answered
        410), fetches its events by polling or has an unverified URL, or that its tenant is
        suspended.

        If several reasons apply, "disabled" is reported first, because a disabled endpoint misses
        its events, while in the other cases they wait. The tenant's suspension comes next. Polling
        and an unverified URL come before a pause, because they rule out even a test event.
        """
        if self.enabled and self.is_suspended:
            return "suspended"
        if self.enabled and (self.polls or self.is_unverified):
            return "poll" if self.polls else "unverified"
        return self.stop

    def wants_any(self, event_types: Iterable[str]) -> bool:
        """Return whether the endpoint subscribes to any of these event types."""
        return any(catalogue.matches(self.event_types, name) for name in event_types)

    def live_secrets(self) -> list[str]:
        """Return the secrets that sign requests now: the current secret, then rotated secrets."""
        return [self.secret, *(old for old, until in self.retired_secrets if until > time.time())]

    @property
    def request_fields(self) -> object:
        """A digest of everything that affects the endpoint's requests, such as its URL and secrets.

        The digest changes whenever the result of `as_endpoint` would change. So it also changes
        when, some time after a rotation, the old secret stops being used for signing.
        """
        secrets_in_use = 0 if self.is_unreadable else len(self.live_secrets())
        others = self.kind, secrets_in_use, self.standing.plan.rate_limit
        return digest(json.dumps([*others, *_get_request_fields(self)]))

    @property
    def rate_within_plan(self) -> str | None:
        """The lower of the endpoint's `rate_limit` and the rate limit of its tenant's plan.

        If only one of the two is set, that one is returned. `None` means that the global setting
        `rate_limit` applies. Raises `ConfigurationError` for an invalid rate.
        """
        own, ceiling = self.rate_limit, self.standing.plan.rate_limit
        if ceiling is None or own is None:
            return ceiling or own
        own_rate, most = (parsing.named("rate_limit", parsing.rate, r) for r in (own, ceiling))
        return str(own) if 0 < own_rate <= most else ceiling

    @conceals_variables
    def as_endpoint(self) -> Endpoint:
        """Return the `Endpoint` configuration with which requests are built and sent."""
        if self.is_unreadable:
            raise ResolverFailed(UNREADABLE)
        if self.polls:
            raise ConfigurationError("it polls, and so has no URL.")
        options: dict[str, Any] = {name: getattr(self, name) for name in OPTIONS} | {
            "rate_limit": self.rate_within_plan,
            "format": self.format_name,
            "metadata": self.metadata,
        }
        if self.has_destination:
            return self._destination_as_endpoint(options)
        return Endpoint(
            self.url,
            self.live_secrets(),
            headers=self.headers,
            oauth2=self.oauth2,
            client_cert=self.client_cert
            and parsing.named("client_cert", certificates.pasted_certificate, self.client_cert),
            ca_cert=self.ca_cert
            and parsing.named("ca_cert", certificates.pasted_authorities, self.ca_cert),
            envelope=self.envelope is not False,
            **options,
        )

    def _destination_as_endpoint(self, options: dict[str, Any]) -> Endpoint:
        try:
            # The row may have been written with no validation, and it must not get a role's token
            # sent elsewhere.
            return for_destination(KINDS[self.kind].parse(self.destination), **options)
        except InvalidDestination as error:
            raise ConfigurationError(str(error)) from None
        except ValueError as error:
            raise ResolverFailed(f"sending to a destination {error}") from None


@dataclass(frozen=True, kw_only=True, repr=False)
class EndpointRecord(EndpointFacts):
    """The database row of a stored endpoint. The database assigns its `id`.

    Every field is a column of that row, except `standing`, which holds the tenant's plan and
    suspension.
    """

    id: int | None = None
    app_id: str = field(default_factory=new_app_id)
    tenant: str
    created_at: datetime
    #: A digest of the tenant and the idempotency key with which the endpoint was created, if any.
    creation_digest: str | None = None
    description: str = ""
    event_types: list[str] = field(default_factory=list)
    #: The values that an event's data must have, by dotted path. See `filters.py`.
    filter: dict[str, Any] | None = None
    #: Whether the endpoint gets every tenant's events. Only staff can see such an endpoint.
    all_tenants: bool | None = False
    #: Whether staff have marked the endpoint as theirs. Its customer can then only look at it.
    staff_owned: bool | None = False
    #: Any data that staff want to keep with the endpoint. Customers never see it.
    metadata: dict[str, Any] | None = None

    #: "push", "poll" for an endpoint that has no URL and fetches its events, or the kind of its
    #: `destination`.
    kind: str | None = "push"
    #: Whether a tool such as Zapier created the endpoint, through the API for REST hooks.
    is_rest_hook: bool | None = None

    url: str = ""
    #: The URL's host, unencrypted so that staff can search for it.
    host: str | None = None
    secret: str = field(default_factory=secrets.generate_secret)
    #: Rotated secrets as `[secret, until]` pairs. Each still signs until that Unix time.
    retired_secrets: list[Any] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    oauth2: dict[str, Any] | None = None
    client_cert: str | None = None
    ca_cert: str | None = None
    #: The queue, the bucket or the bus, with its credentials. See the package `destinations`.
    destination: dict[str, str] | None = None

    format: str | None = None
    #: Whether the endpoint gets batches. Rows from earlier versions have `None`, which means yes.
    envelope: bool | None = True
    max_events: int | None = None
    max_bytes: int | None = None
    concurrency: int | None = None
    rate_limit: str | None = None
    set_aside_after: float | None = 300
    success_statuses: list[int] | None = None

    enabled: bool = True
    #: Whether the endpoint was enabled with a catch-up. Until it is disabled again, each of its
    #: deliveries in the state `not_sent` is then due to be sent, however late it is committed.
    catches_up: bool | None = None
    #: Who disabled or paused the endpoint: "staff" or "customer".
    disabled_by: str | None = None
    paused_by: str | None = None
    #: Why a worker disabled the endpoint. It is empty if a person did.
    disabled_reason: str = ""
    #: When the endpoint answered 410. Nothing is sent until it is resumed or changed.
    gone_at: datetime | None = None
    failing_since: datetime | None = None
    last_error: str | None = None
    polled_at: datetime | None = None
    #: While the URL is unverified: when the next challenge is due, and how many have failed.
    challenge_due_at: datetime | None = None
    challenges: int | None = None
    #: Since when the endpoint has not polled, or has not answered the challenge. Enabling or
    #: resuming the endpoint resets this time.
    silent_since: datetime | None = None

    notify_email: str | None = None
    notify_language: str | None = None
    #: Whether the last mail about the endpoint's failures said that it is failing.
    is_told_failing: bool | None = None
    #: The Unix times of the last mails about the endpoint's failures.
    told_at: list[float] | None = None
    set_aside_mailed_at: datetime | None = None

    standing: Standing = field(default=Standing(), compare=False)

    def __repr__(self) -> str:
        return f"<Endpoint {self.label} of {self.tenant}>"

    def without_credentials(self) -> "EndpointRecord":
        """Return a copy for somebody who may see the endpoint, but none of its credentials.

        The copy's URL is cut down to its scheme, host and port. Its headers keep their names, but
        not their values. A credential that cannot be decrypted is left unchanged, so that the copy
        still reports itself as unreadable.
        """
        unreadable: dict[str, Any] = {
            name: value
            for name in CREDENTIALS
            if isinstance(value := getattr(self, name), Unreadable)
        }
        destination = self.as_destination()
        retired = [] if unreadable else self.retired_secrets
        emptied = replace(
            self,
            url=self.url and self.origin,
            secret="",
            retired_secrets=[["", until] for _, until in retired],
            headers={} if unreadable else dict.fromkeys(self.headers, ""),
            oauth2=None,
            client_cert=None,
            destination=destination.without_key() if destination else None,
        )
        return replace(emptied, **unreadable)

    def differences(self, other: "EndpointRecord") -> set[str]:
        """Return the names of the fields whose values differ between the two records."""
        return {name for name in FIELDS if getattr(self, name) != getattr(other, name)}


#: The columns of an endpoint's row.
FIELDS = tuple(column.name for column in fields(EndpointRecord) if column.name != "standing")
