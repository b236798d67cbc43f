"""Parses an endpoint's `oauth2` field, and the setting `encryption_keys`.

No error in this module quotes its input, which holds secrets.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..base.extras import cryptography
from ..base.language import tr
from .urls import Url, parse_url

OAUTH2_KEYS = ("token_url", "client_id", "client_secret", "scope")
#: Extra fields of a token request that are common enough to be given beside `scope`, and not only
#: inside `params`. Their values are not treated as secrets.
COMMON_PARAMS = ("audience", "resource")


@dataclass(frozen=True, repr=False)
class OAuth2:
    """The client credentials with which the sender gets an OAuth2 access token for an endpoint."""

    token_url: Url
    client_id: str
    client_secret: str
    scope: str
    #: Extra fields of the token request, as (name, values) pairs.
    params: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @property
    def confidential(self) -> list[str]:
        """Return the values that must never be shown.

        They are the client secret, and all of `params` except `audience` and `resource`.
        """
        others = (values for name, values in self.params if name not in COMMON_PARAMS)
        return [self.client_secret, *(value for values in others for value in values)]


def oauth2(value: object) -> OAuth2:
    """Parse an endpoint's `oauth2` mapping, or raise `ValueError`."""
    options = (
        {str(k).strip().lower(): v for k, v in value.items()} if isinstance(value, Mapping) else {}
    )
    if isinstance(scopes := options.get("scope"), list | tuple):
        options["scope"] = " ".join(map(str, scopes))
    url, client_id, secret, scope = (str(options.pop(key, "") or "").strip() for key in OAUTH2_KEYS)
    params = options.pop("params", None) or {}
    if options.keys() - set(COMMON_PARAMS):
        raise ValueError(
            "needs token_url, client_id and client_secret, and takes only scope, audience, "
            "resource and params besides"
        )
    if not (url and client_id and secret):
        raise ValueError(tr("needs token_url, client_id and client_secret"))
    if not isinstance(params, Mapping):
        raise ValueError("needs a mapping from name to value as its params")
    fields = [
        (str(name).strip(), _field_values(item)) for name, item in {**params, **options}.items()
    ]
    try:
        location = parse_url(url)
    except ValueError as error:
        raise ValueError(tr("has a token_url that {problem}", problem=error)) from None
    return OAuth2(location, client_id, secret, scope, tuple(pair for pair in fields if all(pair)))


def _field_values(value: object) -> tuple[str, ...]:
    """Convert one parameter of an OAuth2 token request to a tuple of non-blank strings.

    The parameter may have one value or a list of values.
    """
    values = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str | int | None) for item in values):
        raise ValueError("needs text, or a list of texts, as the value of each of its params")
    texts = (
        str(item).lower() if isinstance(item, bool) else str(item).strip()
        for item in values
        if item is not None
    )
    return tuple(filter(None, texts))


def fernet_keys(value: object) -> Any:
    """Parse the setting `encryption_keys` into a `MultiFernet`, or `None` if it lists no key."""
    keys = value.replace(",", " ").split() if isinstance(value, str) else value
    keys = [key for key in (keys if isinstance(keys, list | tuple) else [keys]) if key]
    if not keys:
        return None
    fernet = cryptography("fernet")
    try:
        return fernet.MultiFernet([fernet.Fernet(key) for key in keys])
    except (ValueError, TypeError):
        raise ValueError("must list Fernet keys; `Fernet.generate_key()` makes one") from None
