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
