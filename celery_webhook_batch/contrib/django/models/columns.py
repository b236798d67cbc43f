"""How app ids and tenants are written in columns."""

import hashlib
from urllib.parse import quote, unquote


def to_column(app_id: str) -> str:
    """An app id may hold a NUL, which a text column may not."""
    return quote(app_id, safe="")


from_column = unquote


def digest(*parts: str) -> str:
    """For an exact match, which MySQL's collations do not give: they ignore case and end spaces."""
    return hashlib.blake2b(
        "\0".join(parts).encode("utf-8", "surrogatepass"), digest_size=16
    ).hexdigest()
