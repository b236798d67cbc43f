"""Asks a URL to prove that it has its endpoint's key, as Standard Webhooks describes."""

import base64
import hmac
import json
import logging
import os
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial

from ...base.concealing import conceals_variables
from ...base.outcome import Outcome
from ...base.text import printable
from ...config import secrets
from ...delivery.composer import Composer
from ...delivery.hub_protocol import Caller
from ...delivery.policy import backoff
from ...delivery.routes import Route
from ...errors import ConfigurationError, DatabaseUnavailable
from ...http.signing import challenge_response
from ..context import HubContext
from ..events import publishing
from ..history.attempt_errors import NO_PROOF, WRONG_PROOF
from . import redis_sync, verification
from .record import EndpointRecord

logger = logging.getLogger(__name__)

#: The type of the event in its body, which is there only for receivers that must parse one.
CHALLENGE = "webhook.challenge"
_TIMEOUT, _HOURLY = 10, 3600


def take_due(hub: HubContext, most: int) -> list[Callable[[Caller], None]]:
    """No other worker gets these until their time is up."""
    store, now = hub.store, hub.store.now()
    try:
        with hub.translating_errors():
            if not (app_ids := store.due_challenges(now, most)):
                return []
            lease = now + timedelta(seconds=3 * _TIMEOUT)
            with store.atomic():
                found = store.lock_endpoints(app_ids, wait=False)
                due = [one for one in found if one.challenge_due_at and one.challenge_due_at <= now]
                leased = [(one, replace(one, challenge_due_at=lease)) for one in due]
                store.update_endpoints(leased)
    except DatabaseUnavailable as error:
        logger.warning("Unverified URLs wait for a later recovery. %s", error)
        return []
    return [partial(_for_a_worker, hub, one) for one in due]


def try_now(hub: HubContext, endpoint: EndpointRecord) -> str | None:
    """Returns why it failed."""
    error = _failure(hub, endpoint)
    _note(hub, endpoint, error, wait=True)
    return error


def _for_a_worker(hub: HubContext, endpoint: EndpointRecord, with_database: Caller) -> None:
    def note() -> None:
        with hub.translating_errors():
            _note(hub, endpoint, error, wait=False)

    error = _failure(hub, endpoint) if hub.settings.verify_urls else None
    try:
        with_database(note)
    except DatabaseUnavailable as problem:
        logger.warning("App %r will be challenged again. %s", endpoint.app_id, problem)


@conceals_variables
def _failure(hub: HubContext, stored: EndpointRecord) -> str | None:
    if verification.is_exempt(hub.settings, stored):  # Its host was listed after it was added.
        return None
    if verification.needs_approval(hub.settings, stored):
        return verification.NEEDS_APPROVAL
    challenge = base64.b64encode(os.urandom(32)).decode()
    try:
        outcome = _send(hub, stored, challenge)
    except ConfigurationError as error:
        return f"the endpoint is not valid: {error}"
    if not 200 <= (outcome.status or 0) < 300:
        return outcome.summary
    if not outcome.challenge_response:
        return NO_PROOF
    answer = outcome.challenge_response.strip().encode(errors="replace")
    expected = (challenge_response(key, stored.app_id, challenge) for key in _keys(hub, stored))
    return (
        None if any(hmac.compare_digest(one.encode(), answer) for one in expected) else WRONG_PROOF
    )


def _send(hub: HubContext, stored: EndpointRecord, challenge: str) -> Outcome:
    """It is signed and authorised like any request, and has nothing of the customer's in it."""
    own = {} if stored.is_unreadable else stored.headers
    endpoint = replace(stored, headers={**own, "webhook-challenge": challenge}).as_endpoint()
    settings = endpoint.applied_to(hub.settings)
    route = Route(
        replace(settings, timeout=min(settings.timeout, _TIMEOUT)), endpoint, stored=stored
    )
    composer = Composer(stored.app_id, route, endpoint, hub.runtime.sender)
    event = publishing.made_up_event(settings, CHALLENGE, {"endpoint": stored.app_id})
    marked = json.dumps(json.loads(event) | {"test": True}, separators=(",", ":"))
    return hub.runtime.sender.send(composer.sign(composer.batch_of([marked.encode()])))


def _keys(hub: HubContext, endpoint: EndpointRecord) -> list[secrets.Key]:
    """To a format with its own signer a secret is text, so its receiver may use it as such."""
    texts = endpoint.live_secrets()
    keys = [secrets.signing_keys(one)[0] for one in texts if secrets.is_signing_key(one)]
    has_own_signer = hub.settings.format_named(endpoint.format_name).sign
    return keys + [one.encode() for one in texts if has_own_signer]


def _note(hub: HubContext, asked: EndpointRecord, error: str | None, *, wait: bool) -> None:
    with hub.store.atomic():
        for old in hub.store.lock_endpoints([asked.app_id], wait=wait):
            if not old.is_unverified or old.url != asked.url:  # The answer is another URL's.
                return
            new = _refused(hub, old, error) if error else verification.verified(old)
            hub.store.update_endpoints([(old, new)])
            redis_sync.note_change(hub, old, new)


def _refused(hub: HubContext, endpoint: EndpointRecord, error: str) -> EndpointRecord:
    settings, now, count = hub.settings, hub.store.now(), (endpoint.challenges or 0) + 1
    is_old = (now - (endpoint.silent_since or now)).total_seconds() >= settings.retry_for
    wait = _HOURLY if is_old else backoff(count, settings.retry_base, settings.retry_max)
    due = now + timedelta(seconds=wait)
    refused = replace(endpoint, challenge_due_at=due, challenges=count, last_error=printable(error))
    return replace(refused, gone_at=now) if error == "HTTP 410" else refused
