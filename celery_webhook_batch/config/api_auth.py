"""Parses the setting `api_auth`, which says in which header the API's callers send their key.

The setting only documents the header. The application's `api_tenant` function checks the key.
"""

import re
from typing import NamedTuple

from . import parsing

_COMMON_SCHEMES = ("Bearer", "Basic", "Token")
#: A scheme has no digits or underscores, so that a key given by mistake is not shown to customers.
_HEADER = re.compile(
    r"(?P<header>[a-z][a-z0-9-]{0,63})(?:\s*:\s*(?P<scheme>[a-z][a-z-]{0,19})?)?"
    r"(?:\s*(?:…|\.\.\.|<[\w ]+>))?",
    re.IGNORECASE | re.ASCII,
)


class ApiAuth(NamedTuple):
    """The header that carries a caller's key, and the word before the key, such as "Bearer"."""

    header: str
    scheme: str = ""

    @property
    def http_scheme(self) -> str:
        """The scheme, such as "Bearer", if the key is sent in `Authorization`. Otherwise ""."""
        return self.scheme if self.header == "Authorization" else ""

    def header_line(self, key: str) -> str:
        """Return the whole header for a key, as in "Authorization: Bearer KEY"."""
        return f"{self.header}: {self.scheme} {key}" if self.scheme else f"{self.header}: {key}"


def parse(value: object) -> ApiAuth:
    """Parse a header without its key, such as "Authorization: Token" or "X-Api-Key".

    "Bearer", "Basic" and "Token" alone are short for those schemes of `Authorization`.
    """
    if match := _HEADER.fullmatch(parsing.text(value)):
        header, scheme = match["header"], match["scheme"] or ""
        if not scheme and header.title() in _COMMON_SCHEMES:
            header, scheme = "Authorization", header
        if scheme.title() in _COMMON_SCHEMES:
            scheme = scheme.title()
        if header.title() == "Authorization":
            return ApiAuth("Authorization", scheme)
        if header.title() != "Cookie" and scheme in ("", *_COMMON_SCHEMES):
            return ApiAuth(header, scheme)
    raise ValueError(
        'must be the header that carries a key, without the key: such as "Authorization: Bearer", '
        '"Authorization: Token", "Authorization: Basic" or "X-Api-Key"'
    )
