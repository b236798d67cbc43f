"""Generates and decodes the secrets that sign requests, as Standard Webhooks specifies them.

A secret is base64 text, usually after a prefix: `whsec_` for a shared secret, `whsk_` for an
ed25519 private key and `whpk_` for its public key.
"""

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
#: The least bytes that the specification asks of a shared secret's key.
_SHORTEST_KEY = 24

#: The bytes of a shared secret, or an ed25519 key of the `cryptography` package.
Key = Any


def generate_secret(*, ed25519: bool = False) -> str:
    """Return a new random signing secret in the Standard Webhooks form.

    By default it is a `whsec_` secret, which the sender shares with the receiver. With `ed25519` it
    is a `whsk_` private key that only the sender keeps; the receiver gets its `public_key`.
    """
    return (PRIVATE_PREFIX if ed25519 else PREFIX) + base64.b64encode(os.urandom(32)).decode()


def as_given(secret: object) -> list[Any]:
    """Return a secret, or a list of secrets, as a list, without converting the values.

    Blank values are left out, since they usually come from an environment variable that is unset.
    """
    items = secret if isinstance(secret, list | tuple) else [secret]
    return [item for item in items if not parsing.is_blank(item) and item != b""]


def as_list(secret: object) -> list[str]:
    """Convert a secret, or a list of secrets, to a list of stripped strings.

    Bytes become a `whsec_` secret. Blank values are left out. A value that is neither text nor
    bytes becomes "".
    """
    texts = []
    for item in as_given(secret):
        if isinstance(item, bytes):  # Bytes are the key itself, as in the reference library.
            item = PREFIX + base64.b64encode(item).decode()
        texts.append(item.strip() if isinstance(item, str) else "")
    return texts


def without_prefix(text: str) -> str:
    """Return a secret without its `whsec_`, `whsk_` or `whpk_` prefix."""
    return re.sub(f"^({PREFIX}|{PRIVATE_PREFIX}|{PUBLIC_PREFIX})", "", text)


def _decode_key(text: str) -> Key:
    """Decode a secret into its key: bytes for a shared secret, or else an ed25519 key object.

    It decodes as the Standard Webhooks reference library does, so that receivers which use that
    library get the same key.
    """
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
    # Some tools append the public key to the private key.
    if text.startswith(PRIVATE_PREFIX) and len(raw) in (32, 64):
        key = ed25519.Ed25519PrivateKey.from_private_bytes(raw[:32])
        if raw[32:] in (b"", key.public_key().public_bytes_raw()):
            return key
    raise ValueError("is not an ed25519 key; `celery webhooks secret --ed25519` makes one")


def verifying_keys(secret: object) -> tuple[Key, ...]:
    """Decode one or more secrets into keys that can verify a signature, or raise `ValueError`."""
    return tuple(map(_decode_key, as_list(secret) or [""]))


def signing_keys(secret: object) -> tuple[Key, ...]:
    """Decode one or more secrets into keys that can sign. A public key raises `ValueError`."""
    if any(text.startswith(PUBLIC_PREFIX) for text in as_list(secret)):
        raise ValueError(f"is a public key; sign with the one that starts with {PRIVATE_PREFIX!r}")
    return verifying_keys(secret)


def is_signing_key(secret: str) -> bool:
    """Return whether the text is a valid shared secret or ed25519 private key."""
    try:
        return bool(signing_keys(secret))
    except ValueError:
        return False


def public_key(secret: str) -> str | None:
    """Return the `whpk_` public key of an ed25519 secret, or `None` for a shared secret.

    The receiver verifies signatures with the public key. Raises `ConfigurationError` if `secret` is
    not a valid signing secret.
    """
    key = parsing.named("secret", signing_keys, secret)[0]
    if isinstance(key, bytes):
        return None
    return PUBLIC_PREFIX + base64.b64encode(key.public_key().public_bytes_raw()).decode()


def endpoint_id(app_id: AppId) -> str:
    """Return the id by which ed25519 signatures identify the endpoint.

    A receiver needs both this id and the public key to verify a signature. The id is the app id
    itself, or a digest of the app id if the app id contains a dot. Raises `UnknownApp` for a
    malformed app id.
    """
    name = clean_app_id(app_id)
    return f"app_{hashlib.sha256(name.encode()).hexdigest()[:32]}" if "." in name else name


def weaknesses(secret: object, keys: tuple[Key, ...] = ()) -> Iterator[str]:
    """Yield a phrase for each weakness in one or more secrets, which must be valid.

    The caller completes each phrase, such as "has a key of 8 bytes, ...", by adding its subject.
    Pass the secrets' `keys` if they are decoded already.
    """
    for text, key in zip(as_list(secret), keys or signing_keys(secret), strict=True):
        if isinstance(key, bytes) and len(key) < _SHORTEST_KEY:
            yield f"has a key of {len(key)} bytes, and the specification asks for {_SHORTEST_KEY}"
        if re.search(r"[^A-Za-z0-9+/=\s]", without_prefix(text)):
            yield "has characters outside base64, which some receivers' libraries do not ignore"
