"""How app ids are written in columns."""

from urllib.parse import quote, unquote


def to_column(app_id: str) -> str:
    """An app id may hold a NUL, which a text column may not."""
    return quote(app_id, safe="")


from_column = unquote
