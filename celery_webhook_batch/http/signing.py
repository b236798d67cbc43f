"""Standard Webhooks signatures."""

import base64
import hashlib
import hmac
from collections.abc import Iterable


def sign(keys: Iterable[bytes], webhook_id: str, timestamp: int, body: bytes) -> str:
    """The value of `webhook-signature`: one signature for each key."""
    signatures = []
    for key in keys:
        mac = hmac.new(key, f"{webhook_id}.{timestamp}.".encode(), hashlib.sha256)
        mac.update(body)
        signatures.append("v1," + base64.b64encode(mac.digest()).decode())
    return " ".join(signatures)
