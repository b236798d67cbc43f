"""Standard Webhooks signing secrets, in the forms in which people hold them."""

import base64
import re
from collections.abc import Iterator

from .parsing import is_blank

PREFIX = "whsec_"
#: In bytes, according to the specification.
_SHORTEST_KEY = 24


def as_list(secret: object) -> list[str]:
    """One secret or a rotation, each as text. A variable that was not set is left out."""
    texts = []
    for item in secret if isinstance(secret, list | tuple) else [secret]:
        if isinstance(item, bytes):  # The key itself, as in the reference library.
            item = item and PREFIX + base64.b64encode(item).decode()
        if not is_blank(item) and item != b"":
            texts.append(item.strip() if isinstance(item, str) else "")
    return texts


def signing_keys(secret: object) -> tuple[bytes, ...]:
    """Decoded as the reference library decodes them, so that its receivers have the same keys."""
    texts = as_list(secret)
    try:
        keys = tuple(base64.b64decode(text.removeprefix(PREFIX) + "==") for text in texts)
    except ValueError:
        keys = ()
    if not (keys and all(keys)) or any(text.startswith(("whsk_", "whpk_")) for text in texts):
        raise ValueError(
            f"must be base64, usually after {PREFIX!r}, or a list of such; "
            "`celery webhooks secret` makes one"
        )
    return keys


def weaknesses(secret: object) -> Iterator[str]:
    """What is doubtful about a valid secret, each as the end of a sentence."""
    for text, key in zip(as_list(secret), signing_keys(secret), strict=True):
        if len(key) < _SHORTEST_KEY:
            yield f"has a key of {len(key)} bytes, and the specification asks for {_SHORTEST_KEY}"
        if re.search(r"[^A-Za-z0-9+/=\s]", text.removeprefix(PREFIX)):
            yield "has characters outside base64, which some receivers' libraries do not ignore"
