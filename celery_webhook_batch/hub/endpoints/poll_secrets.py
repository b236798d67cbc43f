"""Creates and reads the secrets with which polling endpoints authenticate.

Such a secret begins with the endpoint's app id. A query could not find the endpoint by the secret
itself, because stored secrets may be encrypted.
"""

import base64
import os

from ...config.secrets import PREFIX

_ID_BYTES, _RANDOM_BYTES = 16, 32


def generate(app_id: str) -> str:
    """Generate a secret that holds the app id, followed by random bytes."""
    raw = bytes.fromhex(app_id.removeprefix("ep_")) + os.urandom(_RANDOM_BYTES)
    return PREFIX + base64.b64encode(raw).decode()


def app_id_in(secret: str) -> str | None:
    """Return the app id inside a polling secret, or `None` if the text is no such secret."""
    try:
        raw = base64.b64decode(secret.removeprefix(PREFIX), validate=True)
    except ValueError:
        return None
    return f"ep_{raw[:_ID_BYTES].hex()}" if len(raw) == _ID_BYTES + _RANDOM_BYTES else None
