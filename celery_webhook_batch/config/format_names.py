"""The setting `formats`: the formats that endpoints can name."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import replace

from ..errors import ConfigurationError
from ..formats import BUILT_IN, Format
from ..formats.format import STANDARD
from . import parsing


class UnknownFormat(ConfigurationError):
    """The settings lack a format that something names. That is never the endpoint's fault."""


def clean_name(value: object) -> str:
    name = value.strip().lower() if isinstance(value, str) else ""
    if not re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII):
        raise ValueError('must be the name of a format, such as "standard" or "acme-v2"')
    return name


def parse(value: object) -> dict[str, Format]:
    """With the built-in ones. `None` in place of one of those keeps it from customers."""
    if not isinstance(value, Mapping):
        raise ValueError("must map each name to a Format, or to its dotted path")
    formats = dict(BUILT_IN)
    for key, given in value.items():
        try:
            name = clean_name(key)
            formats[name] = _format(name, given)
        except ValueError as error:
            raise ValueError(f"has {key!r}, which {error}") from None
    return formats


def _format(name: str, given: object) -> Format:
    if given is None and name in BUILT_IN:
        return replace(BUILT_IN[name], label=None)
    if name == STANDARD:
        raise ValueError("is what existing endpoints get; give yours another name")
    if not isinstance(found := parsing.imported(given), Format):
        raise ValueError("must be a Format or its dotted path")
    return found


def find(formats: Mapping[str, Format], name: str) -> Format:
    if name not in formats:
        [nearest] = difflib.get_close_matches(name, formats, n=1, cutoff=0)
        raise UnknownFormat(
            f"the format {name!r} is not in webhook_batch_formats; the nearest is {nearest!r}."
        )
    return formats[name]
