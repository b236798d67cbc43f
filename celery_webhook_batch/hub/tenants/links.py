"""What a link into one tenant's portal grants."""

import time
from typing import NamedTuple

from ...config import parsing
from ..endpoints.validation import tenant_argument


class Grant(NamedTuple):
    tenant: str
    #: In seconds since the epoch.
    ends: float
    read_only: bool
    #: In a cookie: who was signed in when the link was followed, if anyone.
    holder: str = ""
    language: str | None = None
    #: When it was made. A link of version 0.2 does not say, and so any revocation reaches it.
    made: float = 0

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
            language=parsing.named("language", parsing.language_tag, language)
            if has_language
            else None,
            made=now,
        )
