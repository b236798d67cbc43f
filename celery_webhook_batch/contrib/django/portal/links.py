"""Links that let someone into one tenant's portal for a while."""

import time
from datetime import timedelta

from django.core import signing
from django.urls import reverse

from ....base.encoding import AppId
from ....hub.links import SALT, Grant
from ..project import webhook_settings


def portal_link(
    tenant: AppId, *, expires: timedelta | float = timedelta(hours=1), read_only: bool = False
) -> str:
    """A path on this site. Whoever has it is that tenant until it expires."""
    return path_of(Grant.of(tenant, expires, read_only))


def path_of(grant: Grant) -> str:
    return f"{reverse('webhook_portal:enter')}?token={token_of(grant)}"


def token_of(grant: Grant) -> str:
    return signing.dumps(grant, webhook_settings().secret_key, SALT)


def read_token(token: str) -> Grant | None:
    """`None` unless it is ours, and has not expired."""
    try:
        grant = Grant(*signing.loads(token, webhook_settings().secret_key, SALT))
    except signing.BadSignature:
        return None
    return grant if grant.ends > time.time() else None
