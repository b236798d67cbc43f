"""Keeps a copy of the database, such as one in staging, from sending to real customers.

The database and Redis hold the same random token. The database also records its own identity: its
address, its name and its server's id. Sending is allowed if Redis has the database's token, or if
the recorded identity is still the database's actual one.

    Token in Redis  Same identity  What has happened, and what follows
    yes             yes            Nothing, or a restore in place.
    yes             no             A failover or a move. The new identity is recorded.
    no              yes            Redis has lost its data. The token is written back.
    no              no             This is a copy. Nothing is sent until `adopt` makes a new token.

A database that has no token yet is taken to be the original. It gets a token automatically once it
has an endpoint.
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
    """Return a message that explains why sending is blocked, or `None` if it is not.

    Sending is blocked if the database is a copy of another, such as a staging copy of production.

    `token` is the random string that is stored in the database to identify it. Read the token
    together with the endpoints to send to, or after them. Otherwise a copy could replace the
    database in between, and the copy's endpoints would pass with the original's token. This
    function writes nothing to the database or to Redis.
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
    """Return why sending is blocked, or `None`, after reading the database's current token.

    Sending is blocked if the database is a copy of another. See `why_held`.
    """
    adoption = hub.store.adoption()
    return why_held(hub, adoption and adoption.token)


def require_original(hub: HubContext) -> None:
    """Raise `DatabaseUnavailable` if the database is a copy, such as one made for staging."""
    if reason := why_held_now(hub):
        raise DatabaseUnavailable(reason)


def keep_up_to_date(hub: HubContext) -> None:
    """Update the token and the identity that distinguish the original database from a copy.

    The database's random token is saved in Redis, and its identity (address, name and server id) is
    saved in the database itself. If the database is a copy, save nothing and log an error.

    Only workers call this, because another process may reach the database at another address.
    """
    store = hub.store
    if (adoption := store.adoption()) is None:
        # While a dump is being loaded, the table exists but is empty. Its row comes before the
        # endpoints, because dumps are in alphabetical order.
        if not store.has_endpoints():
            return
        adoption = store.add_adoption(_new_token(), store.identity())
    if reason := why_held(hub, adoption.token):
        if time.monotonic() >= hub.next_copy_error_at:
            hub.next_copy_error_at = time.monotonic() + _SECONDS_BETWEEN_ERRORS
            logger.error("%s", reason)
        return
    if (identity := store.identity()) != adoption.identity:
        store.save_identity(adoption.token, identity)
    hub.runtime.database_tokens.add(adoption.token)
    hub.is_adoption_saved = True


def adopt(hub: HubContext, *, disable_endpoints: bool) -> int:
    """Let a copy of the database send webhooks, by giving it a new token that Redis knows too.

    With `disable_endpoints`, every endpoint is first disabled and loses its mail address. Return
    how many endpoints were disabled.
    """
    disabled = _silence_endpoints(hub) if disable_endpoints else 0
    token = _new_token()
    # Redis comes first, so that workers accept the token whatever identity they see.
    hub.runtime.database_tokens.add(token)
    hub.store.replace_adoption(token, hub.store.identity())
    return disabled


def _original_identity(hub: HubContext, token: str) -> str | None:
    """If the database is a copy, return the identity of its original. Otherwise return `None`.

    The identity is the address, name and server id that the original recorded before it was copied.
    """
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
