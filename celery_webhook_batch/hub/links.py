"""What a link into one tenant's portal grants."""

import time
from typing import NamedTuple

from ..config import parsing
from .validation import tenant_argument

#: Keeps a link's signature from serving any other purpose of the same key.
SALT = "celery_webhook_batch.portal"


class Grant(NamedTuple):
    tenant: str
    #: In seconds since the epoch.
    ends: float
    read_only: bool
    #: In a cookie: who was signed in when the link was followed, if anyone.
    holder: str = ""

    @classmethod
    def of(cls, tenant: object, expires: object, read_only: object) -> "Grant":
        """From a caller's arguments."""
        return cls(
            tenant_argument(tenant),
            time.time() + parsing.named("expires", parsing.seconds, expires),
            parsing.named("read_only", parsing.boolean, read_only),
        )
