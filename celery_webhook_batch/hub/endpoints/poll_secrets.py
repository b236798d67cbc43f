"""The secret of an endpoint that polls. It begins with the app id, by which its row is found.

Stored secrets may be encrypted, so no query could find one.
"""

import base64
import os

from ...config.secrets import PREFIX

_ID_BYTES, _RANDOM_BYTES = 16, 32


def new(app_id: str) -> str:
    raw = bytes.fromhex(app_id.removeprefix("ep_")) + os.urandom(_RANDOM_BYTES)
    return PREFIX + base64.b64encode(raw).decode()


def app_id_in(secret: str) -> str | None:
    try:
        raw = base64.b64decode(secret.removeprefix(PREFIX), validate=True)
    except ValueError:
        return None
    return f"ep_{raw[:_ID_BYTES].hex()}" if len(raw) == _ID_BYTES + _RANDOM_BYTES else None
