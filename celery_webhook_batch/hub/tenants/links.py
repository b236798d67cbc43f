"""What a link into one tenant's portal grants, and where the portal is."""

import re
import time
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from ...config import parsing
from ..endpoints.validation import tenant_argument

_LANGUAGE = "/[a-z]{2}(?:-[A-Za-z]+)*"


class Grant(NamedTuple):
    tenant: str
    #: In seconds since the epoch.
    ends: float
    read_only: bool
    #: In a cookie: who was signed in when the link was followed, if anyone.
    holder: str
    language: str | None
    #: In seconds since the epoch.
    made: float

    @classmethod
    def of(
        cls, tenant: object, expires: object, read_only: object, language: object = None
    ) -> "Grant":
        """From a caller's arguments."""
        now, has_language = time.time(), not parsing.is_blank(language)
        return cls(
            tenant_argument(tenant),
            now + parsing.named("expires", parsing.seconds, expires),
            parsing.named("read_only", parsing.boolean, read_only),
            holder="",
            language=parsing.named("language", parsing.language_tag, language)
            if has_language
            else None,
            made=now,
        )


def public_root(own_root: str, portal_url: str | None) -> str:
    """Return the portal's path as a browser sees it, given its path in this application.

    What `portal_url` has in front of that path is a prefix that a proxy strips. The two may name
    different languages, as under Django's `i18n_patterns`. If `portal_url` does not end with that
    path, it names another mount.
    """
    configured = urlsplit(portal_url or "").path
    if unquote(configured).endswith(unquote(own_root)):
        return configured
    if own := re.fullmatch(f"{_LANGUAGE}(/.*)", own_root):
        prefix = re.fullmatch(f"(.*){_LANGUAGE}{re.escape(own[1])}", configured)
        return prefix[1] + own_root if prefix else own_root
    return own_root
