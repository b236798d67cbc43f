"""Parses the setting `formats`, which names the request formats that endpoints can use."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import replace

from ..errors import ConfigurationError
from ..formats import BUILT_IN, Format
from ..formats.format import STANDARD
from . import parsing


class UnknownFormat(ConfigurationError):
    """Raised when a request format's name is neither built in nor defined in the settings.

    This is a fault on the sender's side, so it never counts as a failure of the endpoint.
    """


def clean_name(value: object) -> str:
    """Return a format's name stripped and in lower case, or raise `ValueError` if it is invalid."""
    name = value.strip().lower() if isinstance(value, str) else ""
    if not re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII):
        raise ValueError('must be the name of a format, such as "standard" or "acme-v2"')
    return name


def parse(value: object) -> dict[str, Format]:
    """Parse the setting `formats`, and return all request formats by name.

    The result has the built-in formats as well as the application's own. If the setting maps a
    built-in format's name to `None`, that format is hidden from customers.
    """
    if not isinstance(value, Mapping):
        raise ValueError("must map each name to a Format, or to its dotted path")
    formats = dict(BUILT_IN)
    for key, entry in value.items():
        try:
            name = clean_name(key)
            formats[name] = _parse_format(name, entry)
        except ValueError as error:
            raise ValueError(f"has {key!r}, which {error}") from None
    return formats


def _parse_format(name: str, entry: object) -> Format:
    """Return the `Format` for one entry of the setting: a `Format`, its dotted path or `None`."""
    if entry is None and name in BUILT_IN:
        return replace(BUILT_IN[name], label=None)
    if name == STANDARD:
        raise ValueError(
            "is the built-in format that existing endpoints use; give yours another name"
        )
    if not isinstance(request_format := parsing.imported(entry), Format):
        raise ValueError("must be a Format or its dotted path")
    return request_format


def find(formats: Mapping[str, Format], name: str) -> Format:
    """Return the format with this name, or raise `UnknownFormat`, which suggests a similar name."""
    if name not in formats:
        [nearest] = difflib.get_close_matches(name, formats, n=1, cutoff=0)
        raise UnknownFormat(
            f"the format {name!r} is not in webhook_batch_formats; the nearest is {nearest!r}."
        )
    return formats[name]
