"""Links that let someone into one tenant's portal for a while."""

import time
from datetime import timedelta
from typing import NamedTuple

from django.core import signing
from django.urls import reverse

from ....base.encoding import AppId
from ....config import parsing
from ..service import TenantWebhooks

_SALT = "celery_webhook_batch.portal"


class Grant(NamedTuple):
    tenant: str
    #: In seconds since the epoch.
    ends: float
    read_only: bool
    #: In a cookie: who was signed in when the link was followed, if anyone.
    holder: str = ""

    @property
    def token(self) -> str:
        return signing.dumps(self, salt=_SALT)


def portal_link(
    tenant: AppId, *, expires: timedelta | float = timedelta(hours=1), read_only: bool = False
) -> str:
    """A path on this site. Whoever has it is that tenant until it expires."""
    grant = Grant(
        TenantWebhooks(tenant).tenant,
        time.time() + parsing.named("expires", parsing.seconds, expires),
        parsing.named("read_only", parsing.boolean, read_only),
    )
    return f"{reverse('webhook_portal:enter')}?token={grant.token}"


def read_token(token: str) -> Grant | None:
    """`None` unless it is ours, and has not expired."""
    try:
        grant = Grant(*signing.loads(token, salt=_SALT))
    except signing.BadSignature:
        return None
    return grant if grant.ends > time.time() else None
