"""Credentials are stored encrypted while `encryption_keys` is set, and are read either way."""

import json
from typing import Any

from ...base.extras import cryptography

_PREFIX = "fernet:"
UNREADABLE = (
    "the endpoint's credentials are encrypted with a key that webhook_batch_encryption_keys lacks"
)


class Unreadable(str):
    """Stands for a value that no key opens. If it is saved, it is stored as it was."""


def is_encrypted(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_PREFIX)


def encrypted(value: Any, keys: Any) -> Any:
    """One that is encrypted already comes from a dump, or is `Unreadable`."""
    if keys and value and isinstance(value, str | list | dict) and not is_encrypted(value):
        return _PREFIX + keys.encrypt(json.dumps(value).encode()).decode()
    return value


def decrypted(value: str, keys: Any) -> Any:
    """For a value that `is_encrypted`."""
    if not keys:
        return Unreadable(value)
    try:
        return json.loads(keys.decrypt(value.removeprefix(_PREFIX)))
    except cryptography("fernet").InvalidToken:
        return Unreadable(value)
