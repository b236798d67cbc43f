"""Verifies a customer's URL by sending it a challenge, as Standard Webhooks describes.

The response must prove that the receiver has the endpoint's signing key.
"""

import base64
import hmac
import json
import logging
import os
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial

from ...base.concealing import conceals_variables
from ...base.outcome import Outcome
from ...base.text import printable
from ...config import secrets
from ...delivery.composer import Composer
from ...delivery.hub_protocol import DatabaseCaller
from ...delivery.policy import backoff
from ...delivery.routes import FRESH_FOR, Route
from ...errors import BufferUnavailable, ConfigurationError, DatabaseUnavailable, WrongState
from ...http.signing import challenge_response
from ...runtime.actions import rechecking
from .. import adoption
from ..context import HubContext
from ..events import publishing
from ..history.attempt_errors import NO_PROOF, WRONG_PROOF
from ..tenants import audit
from . import redis_sync, verification
from .changes import require_unsuspended
from .record import EndpointRecord

logger = logging.getLogger(__name__)

#: The type of the event in a challenge's body. It is there only for receivers that must parse one.
CHALLENGE = "webhook.challenge"
_TIMEOUT, _HOURLY = 10, 3600


def take_due(hub: HubContext, most: int) -> list[Callable[[DatabaseCaller], None]]:
    """Lease up to `most` endpoints whose URLs are due for a verification request.

    Return one function for each endpoint. The function sends the request and saves the result. No
    other worker takes the same endpoints until the lease expires.
    """
    store, now = hub.store, hub.store.now()
    try:
        with hub.translating_errors():
            if not (app_ids := store.due_challenges(now, most)) or adoption.why_held_now(hub):
                return []
            lease = now + timedelta(seconds=3 * _TIMEOUT)
            with store.atomic():
                endpoints = store.lock_endpoints(app_ids, wait=False)
                due = [
                    endpoint
                    for endpoint in endpoints
                    if endpoint.challenge_due_at and endpoint.challenge_due_at <= now
                ]
                leased = [(old, replace(old, challenge_due_at=lease)) for old in due]
                store.update_endpoints(leased)
    except (BufferUnavailable, DatabaseUnavailable) as error:
        logger.warning("Unverified URLs wait for a later recovery sweep. %s", error)
        return []
    return [partial(_challenge_in_a_worker, hub, endpoint) for endpoint in due]


def challenge_now(hub: HubContext, endpoint: EndpointRecord) -> str | None:
    """Send the URL a verification request now, and save the result.

    Return why the verification failed, or `None` on success. Raise `WrongState` if the tenant is
    suspended.
    """
    error = _run_challenge(hub, endpoint, partial(_check_tenant, hub, endpoint))
    _save_result(hub, endpoint, error, wait=True)
    return error


def _challenge_in_a_worker(
    hub: HubContext, endpoint: EndpointRecord, with_database: DatabaseCaller
) -> None:
    def save() -> None:
        with hub.translating_errors():
            _save_result(hub, endpoint, error, wait=False)

    check_tenant = partial(with_database, partial(_check_tenant, hub, endpoint))
    try:
        error = _run_challenge(hub, endpoint, check_tenant) if hub.settings.verify_urls else None
        with_database(save)
    except WrongState:
        pass  # The tenant was suspended just now. The URL is challenged after the suspension.
    except (BufferUnavailable, DatabaseUnavailable) as problem:
        logger.warning("Endpoint %r will be challenged again. %s", endpoint.app_id, problem)


def _check_tenant(hub: HubContext, endpoint: EndpointRecord) -> None:
    """Raise `WrongState` if the endpoint's tenant is suspended now.

    Raise `DatabaseUnavailable` if the database is a copy of another, such as a staging copy of
    production, since a copy must not send requests.
    """
    with hub.translating_errors():
        adoption.require_original(hub)
        [current] = hub.store.with_standings([endpoint])
    require_unsuspended(current)


@conceals_variables
def _run_challenge(
    hub: HubContext, stored: EndpointRecord, check_tenant: Callable[[], None]
) -> str | None:
    """Verify the endpoint's URL by sending a random value that the receiver must sign.

    Return why the verification failed, or `None` on success. `check_tenant` is called just before
    the request, which it cancels by raising an error.
    """
    if verification.is_exempt(hub.settings, stored):  # Its host was exempted in the meantime.
        return None
    if verification.needs_approval(hub.settings, stored):
        return verification.NEEDS_APPROVAL
    challenge = base64.b64encode(os.urandom(32)).decode()
    try:
        outcome = _send(hub, stored, challenge, check_tenant)
    except ConfigurationError as error:
        return f"the endpoint is not valid: {error}"
    if not 200 <= (outcome.status or 0) < 300:
        return outcome.summary
    if not outcome.challenge_response:
        return NO_PROOF
    answer = outcome.challenge_response.strip().encode(errors="replace")
    expected = (challenge_response(key, stored.app_id, challenge) for key in _keys(hub, stored))
    is_correct = any(hmac.compare_digest(proof.encode(), answer) for proof in expected)
    return None if is_correct else WRONG_PROOF


def _send(
    hub: HubContext, stored: EndpointRecord, challenge: str, check_tenant: Callable[[], None]
) -> Outcome:
    """Send the request that verifies the endpoint's URL, with `challenge` in a header.

    The request is signed and authenticated like any other. It holds none of the customer's data.
    """
    headers = {} if stored.is_unreadable else stored.headers
    endpoint = replace(stored, headers={**headers, "webhook-challenge": challenge}).as_endpoint()
    settings = endpoint.applied_to(hub.settings)
    route = Route(
        replace(settings, timeout=min(settings.timeout, _TIMEOUT)), endpoint, stored=stored
    )
    composer = Composer(stored.app_id, route, endpoint, hub.runtime.sender)
    event = publishing.unstored_event(settings, CHALLENGE, {"endpoint": stored.app_id})
    marked = json.dumps(json.loads(event) | {"test": True}, separators=(",", ":"))
    request = composer.sign(composer.build_batch([marked.encode()]))
    write_hook = rechecking(check_tenant, time.monotonic() + FRESH_FOR)
    check_tenant()
    return hub.runtime.sender.send(request, write_hook)


def _keys(hub: HubContext, endpoint: EndpointRecord) -> list[secrets.Key]:
    """Return every key with which the receiver may have signed its answer to a URL verification.

    Each of the endpoint's valid Standard Webhooks secrets is decoded to a key. If the endpoint's
    format has a custom `sign` function, the undecoded text of each secret is a key too.
    """
    texts = endpoint.live_secrets()
    keys = [secrets.signing_keys(text)[0] for text in texts if secrets.is_signing_key(text)]
    has_own_signer = hub.settings.format_named(endpoint.format_name).sign
    return keys + [text.encode() for text in texts if has_own_signer]


def _save_result(
    hub: HubContext, challenged: EndpointRecord, error: str | None, *, wait: bool
) -> None:
    """Save the result of a URL verification, unless the URL was changed or verified meanwhile.

    `error` is `None` for a success. If another transaction has locked the endpoint's row and `wait`
    is false, nothing is saved.
    """
    with hub.store.atomic():
        for old in hub.store.lock_endpoints([challenged.app_id], wait=wait):
            if not old.is_unverified or old.url != challenged.url:  # The result is out of date.
                return
            new = _after_failure(hub, old, error) if error else verification.mark_verified(old)
            hub.store.update_endpoints([(old, new)])
            redis_sync.note_change(hub, old, new)
            with audit.acting_as(audit.WORKER):
                audit.record_change(hub, old, new)


def _after_failure(hub: HubContext, endpoint: EndpointRecord, error: str) -> EndpointRecord:
    """Return the endpoint with a failed URL verification counted, and the next try scheduled."""
    settings, now, count = hub.settings, hub.store.now(), (endpoint.challenges or 0) + 1
    is_old = (now - (endpoint.silent_since or now)).total_seconds() >= settings.retry_for
    wait = _HOURLY if is_old else backoff(count, settings.retry_base, settings.retry_max)
    due = now + timedelta(seconds=wait)
    refused = replace(endpoint, challenge_due_at=due, challenges=count, last_error=printable(error))
    return replace(refused, gone_at=now) if error == "HTTP 410" else refused
