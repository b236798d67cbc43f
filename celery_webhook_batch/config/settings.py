"""The `webhook_batch_*` settings. Each field of `Settings` declares a default and a parser."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, TypeVar

from ..base.extras import botocore
from ..destinations import KINDS as DESTINATION_KINDS
from ..errors import ConfigurationError
from ..formats import BUILT_IN, Format
from ..formats.format import STANDARD
from . import credentials, format_names, parsing, watched_types
from .api_auth import ApiAuth
from .api_auth import parse as parse_api_auth
from .catalogue import Catalogue
from .catalogue import parse as parse_catalogue
from .database import parse as parse_database
from .parsing import seconds, seconds_or_zero, size, whole
from .urls import Url, frame_ancestors, hosts, link_url, page_url, parse_url

T = TypeVar("T")

PREFIX = "webhook_batch_"

Resolver = Callable[[str], object]


def _setting(
    default: T, parse: Callable[[Any], Any], *, per_endpoint: bool = False, secret: bool = False
) -> T:
    """Declare a field of `Settings`, with its default and its parser.

    An endpoint can override a `per_endpoint` setting. A `secret` setting is never printed.
    """
    metadata = {"parse": parse, "per_endpoint": per_endpoint}
    return field(default=default, repr=not secret, metadata=metadata)


def _destination_kinds(value: object) -> tuple[str, ...]:
    kinds = tuple(dict.fromkeys(str(kind).strip().lower() for kind in parsing.items(value)))
    if not set(kinds) <= DESTINATION_KINDS.keys():
        raise ValueError(f"can list only {', '.join(DESTINATION_KINDS)}")
    if kinds:
        botocore("")
    return kinds


@dataclass(frozen=True)
class Settings:
    """The validated values of the `webhook_batch_*` settings. docs/settings.md explains each."""

    #: A mapping from app id to `Endpoint`, or a resolver function that looks an endpoint up.
    endpoints: Mapping[str, Any] | Resolver | None = _setting(
        None, parsing.mapping_or_function, secret=True
    )
    redis_url: str | None = _setting(None, parsing.text, secret=True)
    replicas: int | Literal["auto"] = _setting("auto", parsing.count_or_auto)
    prefix: str = _setting("webhook-batch", parsing.key_prefix)
    queue: str | None = _setting(None, parsing.text, per_endpoint=True)
    delay: float = _setting(0.25, seconds_or_zero)
    max_events: int = _setting(50, whole(1, 10_000), per_endpoint=True)
    max_bytes: int = _setting(262_144, size, per_endpoint=True)
    max_event_bytes: int = _setting(8 * 2**20, size)
    max_backlog_bytes: int = _setting(64 * 2**20, whole(1, 2**46))
    timeout: float = _setting(15, seconds, per_endpoint=True)
    max_in_flight: int = _setting(2048, whole(1, 20_000))
    claim_timeout: float = _setting(60, seconds)
    lock_timeout: float = _setting(30, seconds)
    recovery_interval: float = _setting(10, seconds)
    retry_base: float = _setting(1, seconds)
    retry_max: float = _setting(300, seconds)
    retry_for: float = _setting(259_200, seconds_or_zero, per_endpoint=True)
    when_exhausted: str = _setting("pause", parsing.pause_or_skip, per_endpoint=True)
    set_aside_after: float | None = _setting(None, seconds_or_zero, per_endpoint=True)
    concurrency: int = _setting(1, whole(1, 256), per_endpoint=True)
    #: Requests a second, or 0 for no limit.
    rate_limit: float = _setting(0, parsing.rate, per_endpoint=True)
    success_statuses: tuple[int, ...] = _setting((), parsing.statuses, per_endpoint=True)
    allowed_networks: tuple[parsing.Network, ...] = _setting((), parsing.networks)
    ca_bundle: str | None = _setting(None, parsing.certificate_file)
    proxy: Url | None = _setting(None, parse_url, secret=True)
    #: Only the types that the setting lists. `catalogue` has the watched types too.
    event_types: Catalogue | None = _setting(None, parse_catalogue)
    formats: Mapping[str, Format] | None = _setting(None, format_names.parse)
    destinations: tuple[str, ...] = _setting((), _destination_kinds)
    default_format: str = _setting(STANDARD, format_names.clean_name)
    #: A `MultiFernet` of the `cryptography` package, or `None` if credentials are not encrypted.
    encryption_keys: Any = _setting(None, credentials.fernet_keys, secret=True)
    portal_tenant: Callable[[Any], Any] | None = _setting(None, parsing.function)
    api_tenant: Callable[[Any], Any] | None = _setting(None, parsing.function)
    console_staff: Callable[[Any], Any] | None = _setting(None, parsing.function)
    api_url: str | None = _setting(None, page_url)
    api_auth: ApiAuth | None = _setting(None, parse_api_auth, secret=True)
    api_keys_url: str | None = _setting(None, link_url)
    delete_gone_hooks: bool = _setting(False, parsing.boolean)
    verify_urls: bool = _setting(False, parsing.boolean)
    verified_hosts: tuple[str, ...] = _setting((), hosts)
    portal_url: str | None = _setting(None, page_url)
    portal_frame_ancestors: tuple[str, ...] = _setting((), frame_ancestors)
    portal_templates: str | None = _setting(None, parsing.folder)
    translations: str | None = _setting(None, parsing.folder)
    languages: tuple[str, ...] = _setting((), parsing.language_tags)
    product_name: str | None = _setting(None, parsing.one_line)
    #: A SQLAlchemy `Engine` or `URL`.
    database: Any = _setting(None, parse_database, secret=True)
    database_timeout: float = _setting(15, seconds)
    secret_key: str | None = _setting(None, parsing.long_secret, secret=True)
    mailer: Callable[[Any, str, str], object] | None = _setting(None, parsing.function)
    history: bool = _setting(True, parsing.boolean)
    history_days: int = _setting(30, whole(1, 36_500))
    audit_days: int = _setting(365, whole(1, 36_500))

    @property
    def lookahead(self) -> float:
        """Return the longest delay, in seconds, with which a worker schedules a send.

        A send that is due later, such as a distant retry, gets no Celery message yet. The periodic
        `recover` task schedules that send once it is due within this many seconds.
        """
        return 2 * self.recovery_interval

    @property
    def catalogue(self) -> Catalogue:
        """Return the types in the setting `event_types`, together with those of each `watch`."""
        return watched_types.merged_with(self.event_types)

    @property
    def allowed_types(self) -> Catalogue | None:
        """Return the event types that may be published or subscribed to, or `None` for no limit.

        There is a limit only if the setting `event_types` lists some types. The types that `watch`
        declares are then allowed too.
        """
        return self.catalogue if self.event_types else None

    @cached_property
    def lifetimes(self) -> Mapping[str, float]:
        """The `expires_after` of each event type that has one, by the type's casefolded name."""
        entries = (self.event_types or {}).items()
        return {name: entry.expires_after for name, entry in entries if entry.expires_after}

    @cached_property
    def latest_only(self) -> frozenset[str]:
        """The casefolded names of the event types with `keep_latest`."""
        entries = (self.event_types or {}).items()
        return frozenset(name for name, entry in entries if entry.keep_latest)

    @property
    def has_stale_types(self) -> bool:
        """Whether any event type has `keep_latest` or `expires_after`."""
        return bool(self.lifetimes or self.latest_only)

    @property
    def all_formats(self) -> Mapping[str, Format]:
        """Return the built-in request formats and the application's own, by name."""
        return self.formats or BUILT_IN

    def format_named(self, name: str) -> Format:
        """Return the request format with this name, or raise `UnknownFormat`."""
        return format_names.find(self.all_formats, name)

    def check_timeout(self, name: str) -> None:
        """Raise `ConfigurationError` unless the request `timeout` is under `claim_timeout`.

        After `claim_timeout`, a second worker may take over a batch, and would send it while the
        first request is still in flight. `name` is what the error message calls `timeout`.
        """
        if self.timeout >= self.claim_timeout:
            raise ConfigurationError(
                f"{name} ({self.timeout:g}) must be under {PREFIX}claim_timeout "
                f"({self.claim_timeout:g}), or a second worker would send a batch still in flight."
            )


PARSERS: dict[str, Callable[[Any], Any]] = {
    setting.name: setting.metadata["parse"] for setting in fields(Settings)
}
#: The names of the settings that an endpoint can override.
PER_ENDPOINT = [setting.name for setting in fields(Settings) if setting.metadata["per_endpoint"]]
#: The names of the settings that are safe to print. Any other name is masked, since a misspelt
#: setting might hold a secret.
PUBLIC = frozenset(setting.name for setting in fields(Settings) if setting.repr)
