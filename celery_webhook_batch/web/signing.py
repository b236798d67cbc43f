"""Signs the portal's links, cookies and forms with the application's secret key."""

import hashlib
import json
import time
from collections.abc import Sequence
from typing import Any

from itsdangerous import BadData, Signer, base64_decode, base64_encode

from ..hub.tenants.links import Grant

#: The secret keys, oldest first. The last key signs, and a signature by any of them is accepted.
Keys = Sequence[str]
#: The purposes for which links are signed. Version 0.3.0 knows only the first, and six fields.
_PLAIN_LINK, _PERSONAL_LINK, _PLAIN_FIELDS = "portal", "portal.personal", 6


def signer(keys: Keys, purpose: str) -> Signer:
    """Return a signer whose signatures are valid only for the given purpose."""
    return Signer(keys, f"celery_webhook_batch.{purpose}", ":", "django-concat", hashlib.sha256)


def dumps(keys: Keys, purpose: str, value: object) -> str:
    """Return the value as a signed token: "<base64 of the JSON>:0:<signature>".

    The middle field is always 0.
    """
    payload = base64_encode(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
    return signer(keys, purpose).sign(payload + b":0").decode()


def loads(keys: Keys, purpose: str, token: str) -> Any:
    """Return the value in a signed token, or `None` if the signature is not valid for `purpose`."""
    try:
        return json.loads(base64_decode(signer(keys, purpose).unsign(token).partition(b":")[0]))
    except (BadData, UnicodeError):
        return None


def token_of(keys: Keys, grant: Grant) -> str:
    """Return the signed token for a portal link that gives the access described by `grant`.

    A link with no actor and no event types uses the token format of version 0.3.0, so processes
    that still run that version accept it. Any other link is signed with a different salt. Those
    processes then reject the link, rather than accept it and ignore its restrictions.
    """
    if grant.actor is None and grant.event_types is None:
        return dumps(keys, _PLAIN_LINK, grant[:_PLAIN_FIELDS])
    return dumps(keys, _PERSONAL_LINK, grant)


def grant_of(keys: Keys, token: str) -> Grant | None:
    """Return the access that a portal link's token gives, or `None` if it is invalid or expired."""
    grant = _signed_grant(keys, token)
    return grant if grant and grant.ends > time.time() else None


def language_of(keys: Keys, token: str) -> str | None:
    """Return the language that a portal link's token names, even if the link has expired."""
    grant = _signed_grant(keys, token)
    return grant.language if grant else None


def _signed_grant(keys: Keys, token: str) -> Grant | None:
    values = loads(keys, _PLAIN_LINK, token) or loads(keys, _PERSONAL_LINK, token) or ()
    if len(values) not in (_PLAIN_FIELDS, len(Grant._fields)):
        return None
    grant = Grant(*values)
    types = grant.event_types
    return grant if types is None else grant._replace(event_types=tuple(types))
