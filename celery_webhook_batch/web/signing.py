"""Signs links, cookies and forms with the project's key."""

import hashlib
import json
import time
from collections.abc import Sequence
from typing import Any

from itsdangerous import BadData, Signer, base64_decode, base64_encode

from ..hub.tenants.links import Grant

#: Oldest first. The last one signs, and any of them is accepted.
Keys = Sequence[str]


def signer(keys: Keys, purpose: str) -> Signer:
    return Signer(keys, f"celery_webhook_batch.{purpose}", ":", "django-concat", hashlib.sha256)


def dumps(keys: Keys, purpose: str, value: object) -> str:
    """Return the signed JSON. Between the two stands a field that is always 0."""
    payload = base64_encode(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
    return signer(keys, purpose).sign(payload + b":0").decode()


def loads(keys: Keys, purpose: str, token: str) -> Any:
    """`None` unless it is ours."""
    try:
        return json.loads(base64_decode(signer(keys, purpose).unsign(token).partition(b":")[0]))
    except (BadData, UnicodeError):
        return None


def token_of(keys: Keys, grant: Grant) -> str:
    return dumps(keys, "portal", grant)


def grant_of(keys: Keys, token: str) -> Grant | None:
    """`None` unless it is ours, and has not expired."""
    values = loads(keys, "portal", token) or ()
    grant = Grant(*values) if len(values) == len(Grant._fields) else None
    return grant if grant and grant.ends > time.time() else None
