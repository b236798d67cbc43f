"""The `webhook_batch_*` settings, their defaults and their validation."""

import difflib
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..base.encoding import clean_app_id
from ..errors import ConfigurationError, UnknownApp, handles_secrets
from . import parsing
from .endpoint import Endpoint, as_endpoint
from .urls import Url, parse_url

logger = logging.getLogger(__name__)

PREFIX = "webhook_batch_"

Resolver = Callable[[str], Endpoint | Mapping[str, Any] | None]


@dataclass(frozen=True)
class Settings:
    endpoints: Mapping[str, Endpoint] | Resolver | None = field(default=None, repr=False)
    redis_url: str | None = field(default=None, repr=False)
    prefix: str = "webhook-batch"
    queue: str | None = None
    delay: float = 0.25
    max_events: int = 50
    max_bytes: int = 262_144
    max_event_bytes: int = 8 * 2**20
    max_backlog_bytes: int = 64 * 2**20
    timeout: float = 15
    claim_timeout: float = 60
    lock_timeout: float = 30
    recovery_interval: float = 10
    retry_base: float = 1
    retry_max: float = 300
    retry_for: float = 259_200
    when_exhausted: str = "pause"
    success_statuses: tuple[int, ...] = ()
    allowed_networks: tuple[parsing.Network, ...] = ()
    ca_bundle: str | None = None
    proxy: Url | None = None
    history: bool = True
    history_days: int = 30

    def overridden_by(self, endpoint: Endpoint) -> "Settings":
        """The settings in force for one endpoint."""
        changes = {
            name: value
            for name in parsing.OVERRIDES
            if (value := getattr(endpoint, name)) is not None
        }
        if not changes:
            return self
        settings = replace(self, **changes)
        settings.check_timeout("timeout")
        return settings

    def check_timeout(self, name: str) -> None:
        if self.timeout >= self.claim_timeout:
            raise ConfigurationError(
                f"{name} ({self.timeout:g}) must be under {PREFIX}claim_timeout "
                f"({self.claim_timeout:g}), or a second worker would send a batch still in flight."
            )


def _endpoints(value: object) -> Mapping[str, Endpoint] | Resolver:
    if callable(value) or (isinstance(value, str) and "{" not in value):
        return parsing.function(value)
    if not isinstance(value, Mapping):
        raise ValueError("must map app ids to endpoints, or be a callable or its dotted path")
    endpoints = {}
    for key, endpoint in value.items():
        try:
            app_id = clean_app_id(key)
            if app_id in endpoints:
                raise ConfigurationError("this app id is there twice.")
            endpoints[app_id] = as_endpoint(endpoint)
        except (ConfigurationError, UnknownApp) as error:
            raise ConfigurationError(f"{PREFIX}endpoints[{key!r}]: {error}") from None
    return endpoints


_PARSERS: dict[str, Callable[[Any], Any]] = {
    **parsing.OVERRIDES,
    "endpoints": _endpoints,
    "redis_url": parsing.text,
    "prefix": parsing.key_prefix,
    "delay": parsing.seconds_or_zero,
    "max_event_bytes": parsing.size,
    "max_backlog_bytes": parsing.whole(1, 2**46),
    "claim_timeout": parsing.seconds,
    "lock_timeout": parsing.seconds,
    "recovery_interval": parsing.seconds,
    "retry_base": parsing.seconds,
    "retry_max": parsing.seconds,
    "allowed_networks": parsing.networks,
    "ca_bundle": parsing.certificate_file,
    "proxy": parse_url,
    "history": parsing.boolean,
    "history_days": parsing.whole(1, 36_500),
}


def unknown_names(values: Mapping[str, object]) -> dict[str, str]:
    """Each name that is no setting, with the nearest that is."""
    return {
        PREFIX + name: PREFIX + difflib.get_close_matches(name, list(_PARSERS), n=1, cutoff=0)[0]
        for name in values
        if name not in _PARSERS
    }


@handles_secrets
def load_settings(values: Mapping[str, object]) -> Settings:
    """Validate `values`, whose keys are the settings' names without their prefix."""
    for name, nearest in unknown_names(values).items():
        logger.warning("Unknown setting %r; did you mean %r?", name, nearest)
    clean = {
        name: parsing.named(PREFIX + name, _PARSERS[name], value)
        for name, value in values.items()
        if name in _PARSERS and not parsing.is_blank(value)
    }
    settings = Settings(**clean)
    settings.check_timeout(f"{PREFIX}timeout")
    if isinstance(settings.endpoints, Mapping):
        for app_id, endpoint in settings.endpoints.items():
            try:
                settings.overridden_by(endpoint)
            except ConfigurationError as error:
                raise ConfigurationError(f"{PREFIX}endpoints[{app_id!r}]: {error}") from None
    return settings


#: The settings that can hold no secret. A misspelt one might.
PUBLIC = frozenset(_PARSERS) - {"endpoints", "redis_url", "proxy"}
