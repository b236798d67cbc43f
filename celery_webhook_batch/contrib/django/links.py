"""Signed links that give temporary access to one tenant's portal."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.urls import reverse

from ...base.encoding import AppId
from ...hub.tenants.access import Access
from ...hub.tenants.links import Grant, public_root
from .project import webhook_settings


def portal_link(
    tenant: AppId | Access,
    *,
    expires: timedelta | float = timedelta(hours=1),
    read_only: bool = False,
    language: str | None = None,
    actor: object = None,
    event_types: Iterable[str] | None = None,
) -> str:
    """Return a signed path on this site that opens the tenant's portal.

    Anyone who has the link can act as the tenant until it expires or `TenantWebhooks.revoke_links`
    is called. `expires` is a `timedelta` or a number of seconds. With `read_only`, the visitor can
    change nothing. `language` sets the portal's language.

    `actor` names the visitor in the audit log, and anyone who has the link can read it. With
    `event_types`, the visitor can only read the events of those types. In place of the tenant you
    can pass an `Access`. Raises `InvalidEvent` if the link would not fit in a cookie.

    Raises `NoReverseMatch` if the portal is not included in the project's URLs.
    """
    return signed_path(Grant.of(tenant, expires, read_only, language, actor, event_types))


def signed_path(grant: Grant) -> str:
    """Return the path of the portal's entry page, with a signed token in its query string.

    The token encodes `grant`: the tenant, the link's expiry and what the visitor may do.
    """
    from ...web.signing import token_of  # Only the portal needs itsdangerous.

    root = public_root(reverse("webhook_portal:home"), webhook_settings().portal_url)
    return f"{root}enter/?token={token_of(signing_keys(), grant)}"


def signing_keys() -> list[Any]:
    """Return the keys that are accepted for portal links. The last one signs new links."""
    return [*settings.SECRET_KEY_FALLBACKS, webhook_settings().secret_key or settings.SECRET_KEY]
