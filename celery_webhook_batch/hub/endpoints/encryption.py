"""Encrypts endpoints' credentials for storage while the setting `encryption_keys` is set.

Values that were stored before encryption was turned on remain readable.
"""

import json
from typing import Any

from ...base.extras import cryptography

_PREFIX = "fernet:"
UNREADABLE = (
    "the endpoint's credentials are encrypted with a key that webhook_batch_encryption_keys lacks"
)


class Unreadable(str):
    """An encrypted value that none of the keys can decrypt. Saving it stores it unchanged."""


def is_encrypted(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_PREFIX)


def encrypted(value: Any, keys: Any) -> Any:
    """Return a credential encrypted for storage, or unchanged if no encryption keys are set.

    A credential that is already encrypted is returned unchanged too. That happens when a database
    dump is loaded, or when a row that could not be decrypted is saved again.
    """
    if keys and value and isinstance(value, str | list | dict) and not is_encrypted(value):
        return _PREFIX + keys.encrypt(json.dumps(value).encode()).decode()
    return value


def decrypted(value: str, keys: Any) -> Any:
    """Decrypt a stored value, or return it as `Unreadable` if none of the keys fits."""
    if not keys:
        return Unreadable(value)
    try:
        return json.loads(keys.decrypt(value.removeprefix(_PREFIX)))
    except cryptography("fernet").InvalidToken:
        return Unreadable(value)
