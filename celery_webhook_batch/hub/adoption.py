"""Keeps a copy of the database, such as one in staging, from sending to real customers.

The database and Redis hold the same random token, and the database also records its own identity:
its address, its name and its server. Sending is allowed if either still fits.

    Token in Redis  Same identity  What has happened, and what follows
    yes             yes            Nothing, or a restore in place.
    yes             no             A failover or a move. The new identity is recorded.
    no              yes            Redis has lost its data. The token is written back.
    no              no             This is a copy. Nothing is sent until `adopt` makes a new token.

A database that has no token adopts itself, once it has an endpoint.
"""

import logging
import secrets
import time

from ..base.paging import pages
from ..delivery.hub_protocol import HOW_TO_ADOPT
from ..errors import DatabaseUnavailable
from .context import HubContext
from .endpoints.changes import apply_fields
from .endpoints.record import EndpointRecord
from .tenants import audit

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_ERRORS = 600


def why_held(hub: HubContext, token: str | None) -> str | None:
    """Return why nothing may be sent if the database is a copy, and otherwise `None`.

    `token` must have been read together with the endpoints to send to, or after them, since a copy
    can replace the database while this process runs. Nothing is written.
    """
    if token is not None and token == hub.trusted_token:
        return None
    if token is not None and (original := _original_identity(hub, token)):
        return (
            f"This database is a copy of {original}, so nothing is sent or mailed for its "
            f"endpoints. {HOW_TO_ADOPT}"
        )
    hub.trusted_token, hub.is_adoption_saved = token, False
    return None


def why_held_now(hub: HubContext) -> str | None:
    """Read the database's token, and return the result of `why_held`."""
    adoption = hub.store.adoption()
    return why_held(hub, adoption and adoption.token)


def require_original(hub: HubContext) -> None:
    """Raise `DatabaseUnavailable` if the database is a copy."""
    if reason := why_held_now(hub):
        raise DatabaseUnavailable(reason)


def keep_up_to_date(hub: HubContext) -> bool:
    """Save the token in Redis and the identity in the database. Return False if this is a copy.

    Only workers call this, because another process may reach the database at another address.
    """
    store = hub.store
    if (adoption := store.adoption()) is None:
        # While a dump is being loaded, the table exists but is empty. Its row comes before the
        # endpoints, because dumps are in alphabetical order.
        if not store.has_endpoints():
            return True
        adoption = store.add_adoption(_new_token(), store.identity())
    if reason := why_held(hub, adoption.token):
        if time.monotonic() >= hub.next_copy_error_at:
            hub.next_copy_error_at = time.monotonic() + _SECONDS_BETWEEN_ERRORS
            logger.error("%s", reason)
        return False
    if (identity := store.identity()) != adoption.identity:
        store.save_identity(adoption.token, identity)
    hub.runtime.database_tokens.add(adoption.token)
    hub.is_adoption_saved = True
    return True


def adopt(hub: HubContext, *, disable_endpoints: bool) -> int:
    """Give the database a new token, which lets it send. Return how many endpoints were disabled.

    With `disable_endpoints`, every endpoint is first disabled and loses its mail address.
    """
    disabled = _silence_endpoints(hub) if disable_endpoints else 0
    token = _new_token()
    # Redis comes first, so that workers accept the token whatever identity they see.
    hub.runtime.database_tokens.add(token)
    hub.store.replace_adoption(token, hub.store.identity())
    return disabled


def _original_identity(hub: HubContext, token: str) -> str | None:
    """Return the identity that the database has recorded, if the database is a copy."""
    adoption = hub.store.adoption()
    # If the token has changed since it was read, this row says nothing about what was read with it.
    if adoption == (token, hub.store.identity()) or hub.runtime.database_tokens.has(token):
        return None
    return adoption.identity if adoption else "another database"


def _silence_endpoints(hub: HubContext) -> int:
    """Disable every endpoint and remove its mail address. Return how many had been enabled.

    The signal `endpoint_changed` is not sent, since a receiver of it may write to customers.
    """
    store, count = hub.store, 0
    for app_ids in pages(store.app_ids("all")):
        with store.atomic():
            endpoints = store.lock_endpoints(app_ids, wait=True)
            enabled = [endpoint for endpoint in endpoints if endpoint.enabled]
            store.update_endpoints([(old, _silenced(hub, old)) for old in endpoints])
            audit.record_each(hub, "disable", ((endpoint, {}) for endpoint in enabled))
        count += len(enabled)
    return count


def _silenced(hub: HubContext, endpoint: EndpointRecord) -> EndpointRecord:
    disabling = {"enabled": False, "disabled_by": "staff"} if endpoint.enabled else {}
    return apply_fields(hub, endpoint, {"notify_email": None, **disabling})


def _new_token() -> str:
    return secrets.token_hex(16)
