"""Tells the API's callers how to authenticate, from the settings `api_auth` and `api_keys_url`."""

from typing import Any

from ...config.settings import Settings


def security_scheme(settings: Settings) -> dict[str, Any]:
    """Return the OpenAPI security scheme with which a tenant calls the API.

    If the setting `api_auth` is not set, the scheme is unknown. OpenAPI cannot express that, and a
    document with no scheme would say that the API needs no authentication. The result then names
    the `Authorization` header, and its description says that this is only a placeholder.
    """
    auth = settings.api_auth
    header = auth.header if auth else "Authorization"
    scheme = {"type": "apiKey", "in": "header", "name": header}
    if auth is None:
        description = (
            "Authenticate as for the rest of our API. This document does not say how: the header "
            "`Authorization` is only a placeholder, so follow our own documentation."
        )
    elif auth.http_scheme == "Basic":
        scheme = {"type": "http", "scheme": "basic"}
        description = "Send your credentials with HTTP basic authentication."
    else:
        description = f"Send your key in the header `{auth.header_line('<key>')}`."
        if auth.http_scheme == "Bearer":
            scheme = {"type": "http", "scheme": "bearer"}
        elif auth.scheme:  # Generators know no other scheme, so the caller must write the word.
            description += f" The value that you give a client must start with `{auth.scheme} `."
    if settings.api_keys_url:
        description += f" Get a key at <{settings.api_keys_url}>."
    return scheme | {"description": description}


def challenge(settings: Settings) -> str:
    """Return the `WWW-Authenticate` header for a caller whom `api_tenant` did not accept."""
    if settings.api_auth is None:
        return "Bearer"
    scheme = settings.api_auth.http_scheme
    return 'Basic realm="API"' if scheme == "Basic" else scheme or "ApiKey"
