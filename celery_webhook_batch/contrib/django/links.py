"""Links that let someone into one tenant's portal for a while."""

from datetime import timedelta
from typing import Any

from django.conf import settings
from django.urls import reverse

from ...base.encoding import AppId
from ...hub.tenants.links import Grant, public_root
from .project import webhook_settings


def portal_link(
    tenant: AppId,
    *,
    expires: timedelta | float = timedelta(hours=1),
    read_only: bool = False,
    language: str | None = None,
) -> str:
    """A path on this site. Whoever has it is that tenant until it expires or is withdrawn."""
    return path_of(Grant.of(tenant, expires, read_only, language))


def path_of(grant: Grant) -> str:
    from ...web.signing import token_of  # Only the portal needs its library.

    root = public_root(reverse("webhook_portal:home"), webhook_settings().portal_url)
    return f"{root}enter/?token={token_of(signing_keys(), grant)}"


def signing_keys() -> list[Any]:
    return [*settings.SECRET_KEY_FALLBACKS, webhook_settings().secret_key or settings.SECRET_KEY]
