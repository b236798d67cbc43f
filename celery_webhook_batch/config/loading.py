"""Validates what a project wrote, and makes `Settings` of it."""

import difflib
import logging
from collections.abc import Mapping
from dataclasses import replace

from ..base.concealing import conceals_variables
from ..base.encoding import clean_app_id
from ..errors import ConfigurationError, UnknownApp
from . import parsing
from .endpoint import Endpoint, as_endpoint
from .settings import PARSERS, PREFIX, Settings

logger = logging.getLogger(__name__)


def unknown_names(values: Mapping[str, object]) -> dict[str, str]:
    """Each name that is no setting, with the nearest that is."""
    return {
        PREFIX + name: PREFIX + difflib.get_close_matches(name, list(PARSERS), n=1, cutoff=0)[0]
        for name in values
        if name not in PARSERS
    }


@conceals_variables
def load_settings(values: Mapping[str, object]) -> Settings:
    """The keys of `values` are the settings' names without their prefix."""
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
        return replace(settings, endpoints=_endpoints(settings.endpoints, settings))
    return settings


def _endpoints(written: Mapping[str, object], settings: Settings) -> dict[str, Endpoint]:
    endpoints = {}
    for key, value in written.items():
        try:
            app_id = clean_app_id(key)
            if app_id in endpoints:
                raise ConfigurationError("this app id is there twice.")
            endpoints[app_id] = as_endpoint(value)
            endpoints[app_id].applied_to(settings)
        except (ConfigurationError, UnknownApp) as error:
            raise ConfigurationError(f"{PREFIX}endpoints[{key!r}]: {error}") from None
    return endpoints
