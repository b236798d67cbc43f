"""Standard Webhooks signing secrets, in the forms in which people hold them."""

import base64
import hashlib
import os
import re
from collections.abc import Iterator
from typing import Any

from ..base.encoding import AppId, clean_app_id
from ..base.extras import cryptography
from . import parsing

PREFIX, PRIVATE_PREFIX, PUBLIC_PREFIX = "whsec_", "whsk_", "whpk_"
#: In bytes, according to the specification.
_SHORTEST_KEY = 24

#: The bytes of a shared secret, or an ed25519 key of the `cryptography` package.
Key = Any


def generate_secret(*, ed25519: bool = False) -> str:
    """A new Standard Webhooks secret: a shared one, or a private key that only the sender has."""
    return (PRIVATE_PREFIX if ed25519 else PREFIX) + base64.b64encode(os.urandom(32)).decode()


def as_given(secret: object) -> list[Any]:
    """One secret or a rotation. A variable that was not set is left out."""
    items = secret if isinstance(secret, list | tuple) else [secret]
    return [item for item in items if not parsing.is_blank(item) and item != b""]


def as_list(secret: object) -> list[str]:
    """The same, each as clean text."""
    texts = []
    for item in as_given(secret):
        if isinstance(item, bytes):  # The key itself, as in the reference library.
            item = PREFIX + base64.b64encode(item).decode()
        texts.append(item.strip() if isinstance(item, str) else "")
    return texts


def without_prefix(text: str) -> str:
    return re.sub(f"^({PREFIX}|{PRIVATE_PREFIX}|{PUBLIC_PREFIX})", "", text)


def _key(text: str) -> Key:
    """Decoded as the reference library decodes it, so that its receivers have the same key."""
    try:
        raw = base64.b64decode(without_prefix(text) + "==")
    except ValueError:
        raw = b""
    if not raw:
        raise ValueError(
            f"must be base64, usually after {PREFIX!r}, or a list of such; "
            "`celery webhooks secret` makes one"
        )
    if not text.startswith((PRIVATE_PREFIX, PUBLIC_PREFIX)):
        return raw
    ed25519 = cryptography("hazmat.primitives.asymmetric.ed25519")
    if text.startswith(PUBLIC_PREFIX) and len(raw) == 32:
        return ed25519.Ed25519PublicKey.from_public_bytes(raw)
    if text.startswith(PRIVATE_PREFIX) and len(raw) in (32, 64):  # Some append the public key.
        key = ed25519.Ed25519PrivateKey.from_private_bytes(raw[:32])
        if raw[32:] in (b"", key.public_key().public_bytes_raw()):
            return key
    raise ValueError("is not an ed25519 key; `celery webhooks secret --ed25519` makes one")


def verifying_keys(secret: object) -> tuple[Key, ...]:
    return tuple(map(_key, as_list(secret) or [""]))


def signing_keys(secret: object) -> tuple[Key, ...]:
    if any(text.startswith(PUBLIC_PREFIX) for text in as_list(secret)):
        raise ValueError(f"is a public key; sign with the one that starts with {PRIVATE_PREFIX!r}")
    return verifying_keys(secret)


def is_signing_key(secret: str) -> bool:
    try:
        return bool(signing_keys(secret))
    except ValueError:
        return False


def public_key(secret: str) -> str | None:
    """What a receiver needs for an ed25519 key, or `None` for a shared secret."""
    key = parsing.named("secret", signing_keys, secret)[0]
    if isinstance(key, bytes):
        return None
    return PUBLIC_PREFIX + base64.b64encode(key.public_key().public_bytes_raw()).decode()


def endpoint_id(app_id: AppId) -> str:
    """What a receiver needs beside the public key: the app id, or a digest if that has a dot."""
    name = clean_app_id(app_id)
    return f"app_{hashlib.sha256(name.encode()).hexdigest()[:32]}" if "." in name else name


def weaknesses(secret: object) -> Iterator[str]:
    """What is doubtful about a valid secret, each as the end of a sentence."""
    for text, key in zip(as_list(secret), signing_keys(secret), strict=True):
        if isinstance(key, bytes) and len(key) < _SHORTEST_KEY:
            yield f"has a key of {len(key)} bytes, and the specification asks for {_SHORTEST_KEY}"
        if re.search(r"[^A-Za-z0-9+/=\s]", without_prefix(text)):
            yield "has characters outside base64, which some receivers' libraries do not ignore"
