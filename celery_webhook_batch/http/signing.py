"""Standard Webhooks signatures: `v1` with a shared secret; `v1a` and `v2a` with an ed25519 key."""

import base64
import hashlib
import hmac
from collections.abc import Iterable

from ..base.extras import cryptography
from ..config.secrets import Key, endpoint_id


def _signature(key: Key, content: bytes) -> str:
    if isinstance(key, bytes):
        return "v1," + base64.b64encode(hmac.digest(key, content, "sha256")).decode()
    return "v1a," + base64.b64encode(key.sign(content)).decode()


def sign(keys: Iterable[Key], app_id: str, webhook_id: str, timestamp: int, body: bytes) -> str:
    """Return the value of the `webhook-signature` header, signed with each of the keys.

    An HMAC key adds a `v1` signature. An ed25519 key adds a `v1a` and a `v2a` signature.
    """
    content, signatures = f"{webhook_id}.{timestamp}.".encode() + body, []
    for key in keys:
        signatures.append(_signature(key, content))
        if not isinstance(key, bytes):
            digest = hashlib.sha256(f"{endpoint_id(app_id)}.".encode() + content).digest()
            signatures.append("v2a," + base64.b64encode(key.sign(digest)).decode())
    return " ".join(signatures)


def verify(keys: Iterable[Key], webhook_id: str, timestamp: int, body: bytes, header: str) -> bool:
    """Return whether any `v1` or `v1a` signature in the header is valid for any of the keys."""
    content = f"{webhook_id}.{timestamp}.".encode() + body
    return any(
        _is_valid_signature(key, content, offered) for key in keys for offered in header.split()
    )


def _is_valid_signature(key: Key, content: bytes, offered: str) -> bool:
    if not hasattr(key, "verify"):
        return hmac.compare_digest(_signature(key, content).encode(), offered.encode())
    version, _, signature = offered.partition(",")
    try:
        key.verify(base64.b64decode(signature), content)
    except (ValueError, cryptography("exceptions").InvalidSignature):
        return False
    return version == "v1a"


def challenge_response(key: Key, app_id: str, challenge: str) -> str:
    """Return the answer that an endpoint must give to the header `webhook-challenge`.

    An ed25519 key may be either the private or the public one.
    """
    version = "v1"
    if not isinstance(key, bytes):
        public = key.public_key() if hasattr(key, "sign") else key
        version, key = "v2a", public.public_bytes_raw() + f".{endpoint_id(app_id)}".encode()
    digest = hmac.digest(hmac.digest(key, b"wev-v1", "sha256"), challenge.encode(), "sha256")
    return f"{version},{base64.b64encode(digest).decode()}"
