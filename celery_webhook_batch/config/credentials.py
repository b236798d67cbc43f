"""OAuth2 clients, and the keys that encrypt credentials. No error here quotes its input."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..base.extras import cryptography
from ..base.language import tr
from .urls import Url, parse_url

OAUTH2_KEYS = ("token_url", "client_id", "client_secret", "scope")
#: Further fields of a token request that are common enough to stand beside `scope`.
COMMON_PARAMS = ("audience", "resource")


@dataclass(frozen=True, repr=False)
class OAuth2:
    token_url: Url
    client_id: str
    client_secret: str
    scope: str
    #: Further fields of the token request, each with its values.
    params: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @property
    def confidential(self) -> list[str]:
        others = (values for name, values in self.params if name not in COMMON_PARAMS)
        return [self.client_secret, *(value for values in others for value in values)]


def oauth2(value: object) -> OAuth2:
    given = (
        {str(k).strip().lower(): v for k, v in value.items()} if isinstance(value, Mapping) else {}
    )
    if isinstance(scopes := given.get("scope"), list | tuple):
        given["scope"] = " ".join(map(str, scopes))
    url, client_id, secret, scope = (str(given.pop(key, "") or "").strip() for key in OAUTH2_KEYS)
    params = given.pop("params", None) or {}
    if given.keys() - set(COMMON_PARAMS):
        raise ValueError(
            "needs token_url, client_id and client_secret, and takes only scope, audience, "
            "resource and params besides"
        )
    if not (url and client_id and secret):
        raise ValueError(tr("needs token_url, client_id and client_secret"))
    if not isinstance(params, Mapping):
        raise ValueError("needs a mapping from name to value as its params")
    fields = [
        (str(name).strip(), _field_values(item)) for name, item in {**params, **given}.items()
    ]
    try:
        location = parse_url(url)
    except ValueError as error:
        raise ValueError(tr("has a token_url that {problem}", problem=error)) from None
    return OAuth2(location, client_id, secret, scope, tuple(one for one in fields if all(one)))


def _field_values(value: object) -> tuple[str, ...]:
    values = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(one, str | int | None) for one in values):
        raise ValueError("needs text, or a list of texts, as the value of each of its params")
    texts = (
        str(one).lower() if isinstance(one, bool) else str(one).strip()
        for one in values
        if one is not None
    )
    return tuple(filter(None, texts))


def fernet_keys(value: object) -> Any:
    """A `MultiFernet`, or `None` for an empty list."""
    keys = value.replace(",", " ").split() if isinstance(value, str) else value
    keys = [key for key in (keys if isinstance(keys, list | tuple) else [keys]) if key]
    if not keys:
        return None
    fernet = cryptography("fernet")
    try:
        return fernet.MultiFernet([fernet.Fernet(key) for key in keys])
    except (ValueError, TypeError):
        raise ValueError("must list Fernet keys; `Fernet.generate_key()` makes one") from None
