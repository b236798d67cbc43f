"""Validates the application's `webhook_batch_*` values, and builds `Settings` from them."""

import difflib
import logging
from collections.abc import Mapping
from dataclasses import replace

from ..base.concealing import conceals_variables
from ..base.encoding import clean_app_id
from ..errors import ConfigurationError, UnknownApp
from . import parsing, watched_types
from .endpoint import Endpoint, as_endpoint
from .settings import PARSERS, PREFIX, Settings

logger = logging.getLogger(__name__)


def unknown_names(values: Mapping[str, object]) -> dict[str, str]:
    """Map each key that is not a setting to the most similar setting, both with their prefix."""
    return {
        PREFIX + name: PREFIX + difflib.get_close_matches(name, list(PARSERS), n=1, cutoff=0)[0]
        for name in values
        if name not in PARSERS
    }


@conceals_variables
def load_settings(values: Mapping[str, object]) -> Settings:
    """Validate the values and return them as `Settings`, or raise `ConfigurationError`.

    The keys of `values` are the settings' names without the `webhook_batch_` prefix.
    """
    for name, nearest in unknown_names(values).items():
        logger.warning("Unknown setting %r; did you mean %r?", name, nearest)
    clean = {
        name: parsing.named(PREFIX + name, PARSERS[name], value)
        for name, value in values.items()
        if name in PARSERS and not parsing.is_blank(value)
    }
    settings = Settings(**clean)
    settings.check_timeout(f"{PREFIX}timeout")
    try:
        settings.format_named(settings.default_format)
    except ConfigurationError as error:
        raise ConfigurationError(f"{PREFIX}default_format: {error}") from None
    if isinstance(settings.endpoints, Mapping):
        settings = replace(settings, endpoints=_parse_endpoints(settings.endpoints, settings))
    watched_types.check(settings)
    return settings


def _parse_endpoints(configured: Mapping[str, object], settings: Settings) -> dict[str, Endpoint]:
    """Validate the mapping in the setting `endpoints`, and return its `Endpoint`s by app id."""
    endpoints = {}
    for key, value in configured.items():
        try:
            app_id = clean_app_id(key)
            if app_id in endpoints:
                raise ConfigurationError("this app id is listed twice.")
            endpoints[app_id] = as_endpoint(value)
            endpoints[app_id].applied_to(settings)
        except (ConfigurationError, UnknownApp) as error:
            raise ConfigurationError(f"{PREFIX}endpoints[{key!r}]: {error}") from None
    return endpoints
