"""Keeps an endpoint's hidden credentials from following a changed URL to another server.

No page shows a stored header value or client secret. A person who may edit the endpoint must not be
able to read them by pointing the endpoint at their own server, so the forms and the API ask for
these credentials again.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..base.language import tr_later
from ..config import credentials, parsing
from ..config.urls import parse_url
from ..hub.endpoints.record import EndpointRecord

ENTER_AGAIN = tr_later(
    "Enter the hidden values again, or remove them. They are not kept for another server."
)


def to_enter_again(stored: EndpointRecord | None, changes: Mapping[str, Any]) -> list[str]:
    """Return the fields whose stored credentials would reach another server after the changes.

    The fields are `headers` and `oauth2`. A new endpoint URL would get the headers and the OAuth2
    token, and a new token URL would get the client secret. Invalid changes are ignored here, since
    they cannot be saved.
    """
    if stored is None:
        return []
    with suppress(ValueError):
        if parse_url(parsing.text(changes.get("url"))).origin != parse_url(stored.url).origin:
            return [name for name in ("headers", "oauth2") if getattr(stored, name)]
    with suppress(ValueError):
        old, new = map(credentials.oauth2, (stored.oauth2, changes.get("oauth2")))
        if old.token_url.origin != new.token_url.origin:
            return ["oauth2"]
    return []
