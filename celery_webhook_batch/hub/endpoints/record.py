"""A customer's endpoint, and what follows from its fields."""

import time
import uuid
from dataclasses import dataclass, field, fields
from datetime import datetime, timezone
from typing import Any

from ...base.concealing import conceals_variables
from ...config import certificates, parsing, secrets
from ...config.endpoint import Endpoint
from ...config.urls import parse_url
from ...delivery.hub_protocol import Hold
from ...delivery.routes import ResolverFailed
from ...errors import ConfigurationError
from ...formats.format import STANDARD
from .encryption import UNREADABLE, Unreadable

CREDENTIALS = ("url", "secret", "retired_secrets", "headers", "oauth2", "client_cert")
#: Each overrides the setting of its name, unless it is `None`.
OPTIONS = (
    *("max_events", "max_bytes", "concurrency"),
    *("rate_limit", "set_aside_after", "success_statuses"),
)
#: A change to one of these changes the requests that the endpoint gets.
REQUEST_FIELDS = frozenset({*CREDENTIALS, "ca_cert", "format", "metadata", "envelope", *OPTIONS})
#: The tenant of an endpoint for all tenants, unless it is given one.
NO_TENANT = "*"


def new_app_id() -> str:
    return f"ep_{uuid.uuid4().hex}"


class EndpointFacts:
    """For `EndpointRecord`, and for a framework's model that has the same fields."""

    app_id: Any
    url: Any
    host: Any
    description: Any
    secret: Any
    retired_secrets: Any
    headers: Any
    oauth2: Any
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

    @property
    def polls(self) -> bool:
        """Its customer fetches its events. A row that an earlier version wrote has no kind."""
        return bool(self.kind == "poll")

    @property
    def is_unverified(self) -> bool:
        """Its URL has yet to answer the challenge."""
        return self.challenge_due_at is not None

    @property
    def origin(self) -> str:
        """All of the URL that is safe to show."""
        if self.polls:
            return "Polling"
        try:
            return parse_url(self.url).origin
        except ValueError:
            return f"//{self.host}" if self.host else "(no valid URL)"

    @property
    def host_of_url(self) -> str:
        """What `host` should hold. That is stale if the URL was changed behind the hub's back."""
        return self.origin.partition("//")[2]

    @property
    def label(self) -> str:
        """Tells it from another on the same host, without its path, which may hold a token."""
        return f"{self.origin} ({', '.join(filter(None, (self.description, self.app_id[:11])))})"

    @property
    def is_unreadable(self) -> bool:
        """Whether it was encrypted with a key that this process lacks."""
        return any(isinstance(getattr(self, name), Unreadable) for name in CREDENTIALS)

    @property
    def format_name(self) -> str:
        """A row that an earlier version wrote has none."""
        return str(self.format or STANDARD)

    @property
    def uses_ed25519(self) -> bool:
        return self.secret.startswith(secrets.PRIVATE_PREFIX) and secrets.is_signing_key(
            self.secret
        )

    @property
    def public_key(self) -> str | None:
        """What its receiver verifies with, if its secret is an ed25519 key."""
        return secrets.public_key(self.secret) if self.uses_ed25519 else None

    @property
    def old_secrets_end(self) -> datetime | None:
        """When the last secret that was rotated out stops being used, if that is still to come."""
        retired = () if self.is_unreadable else self.retired_secrets
        end = max((until for _, until in retired), default=0)
        return datetime.fromtimestamp(end, timezone.utc) if end > time.time() else None

    @property
    def stop(self) -> Hold | None:
        """Whether a person or a 410 has stopped it. Enabling or resuming ends that."""
        if not self.enabled:
            return "disabled"
        return "operator" if self.paused_by else "gone" if self.gone_at else None

    @property
    def hold(self) -> Hold | None:
        """Why no worker sends it anything. Of several reasons, the one that a ping obeys too."""
        if self.enabled and (self.polls or self.is_unverified):
            return "poll" if self.polls else "unverified"
        return self.stop

    def live_secrets(self) -> list[str]:
        """Newest first."""
        return [self.secret, *(one for one, until in self.retired_secrets if until > time.time())]

    @conceals_variables
    def as_endpoint(self) -> Endpoint:
        if self.is_unreadable:
            raise ResolverFailed(UNREADABLE)
        if self.polls:
            raise ConfigurationError("it polls, and so has no URL.")
        return Endpoint(
            self.url,
            self.live_secrets(),
            headers=self.headers,
            oauth2=self.oauth2,
            client_cert=self.client_cert
            and parsing.named("client_cert", certificates.pasted_certificate, self.client_cert),
            ca_cert=self.ca_cert
            and parsing.named("ca_cert", certificates.pasted_authorities, self.ca_cert),
            format=self.format_name,
            metadata=self.metadata,
            envelope=self.envelope is not False,
            **{name: getattr(self, name) for name in OPTIONS},
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class EndpointRecord(EndpointFacts):
    """Each field is a column of the same name. The store sets `id`."""

    id: int | None = None
    app_id: str = field(default_factory=new_app_id)
    tenant: str
    created_at: datetime
    #: Of the tenant and the idempotency key that it was made with.
    creation_digest: str | None = None
    description: str = ""
    event_types: list[str] = field(default_factory=list)
    #: As `filters` describes.
    filter: dict[str, Any] | None = None
    #: It gets every tenant's events, and only staff know of it.
    all_tenants: bool | None = False
    #: Staff's own.
    metadata: dict[str, Any] | None = None

    #: push; or poll, which has no URL.
    kind: str | None = "push"
    #: A tool such as Zapier subscribed it.
    is_rest_hook: bool | None = None

    url: str = ""
    #: Of the URL, for searching.
    host: str | None = None
    secret: str = field(default_factory=secrets.generate_secret)
    #: `[secret, until]` pairs, with `until` in seconds since the epoch.
    retired_secrets: list[Any] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    oauth2: dict[str, Any] | None = None
    client_cert: str | None = None
    ca_cert: str | None = None

    format: str | None = None
    #: Whether it gets batches. Only an earlier version wrote `None`, which means that it does.
    envelope: bool | None = True
    max_events: int | None = None
    max_bytes: int | None = None
    concurrency: int | None = None
    rate_limit: str | None = None
    set_aside_after: float | None = 300
    success_statuses: list[int] | None = None

    enabled: bool = True
    #: staff or customer.
    disabled_by: str | None = None
    paused_by: str | None = None
    #: Set when a worker disabled it, as opposed to a person.
    disabled_reason: str = ""
    #: When it answered 410, which stops it until it is resumed or changed.
    gone_at: datetime | None = None
    failing_since: datetime | None = None
    last_error: str | None = None
    polled_at: datetime | None = None
    #: Until its URL is verified: when the next challenge is due, and how many it has had.
    challenge_due_at: datetime | None = None
    challenges: int | None = None
    #: Since when it has not polled, or has not answered the challenge. Restarting it resets this.
    silent_since: datetime | None = None

    notify_email: str | None = None
    notify_language: str | None = None
    #: Whether the last mail about its failures said that it fails.
    is_told_failing: bool | None = None
    #: When the last such mails were sent, in seconds since the epoch.
    told_at: list[float] | None = None
    set_aside_mailed_at: datetime | None = None

    def __repr__(self) -> str:
        return f"<Endpoint {self.label} of {self.tenant}>"

    def differences(self, other: "EndpointRecord") -> set[str]:
        return {name for name in FIELDS if getattr(self, name) != getattr(other, name)}


FIELDS = tuple(one.name for one in fields(EndpointRecord))
