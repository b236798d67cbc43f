"""Creates, changes and deletes stored endpoints, and applies the side effects of each change."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from ...base.concealing import conceals_variables
from ...base.encoding import is_endpoint_id
from ...base.language import tr
from ...base.text import capitalised
from ...config import parsing, secrets
from ...errors import ConfigurationError, WrongState
from ...formats.signers import HmacSigner
from ..context import HubContext
from ..errors import InvalidEndpoint, NotFound
from ..tenants import audit
from ..tenants.records import Standing
from . import destinations, poll_secrets, redis_sync, verification
from .encryption import UNREADABLE
from .formats import default_envelope, guide
from .record import CREDENTIALS, NO_TENANT, REQUEST_FIELDS, EndpointRecord
from .validation import clean_fields

#: A function that takes the stored endpoint and returns the fields to set.
Change = Callable[[EndpointRecord], Mapping[str, Any]]
#: Fields that are validated together, since valid values can contradict each other.
_INTERDEPENDENT = {"url", "secret", "headers", "oauth2", "client_cert", "ca_cert", "format"}
#: Fields that an endpoint with a destination must leave empty.
_FOR_A_URL = {"url", "headers", "oauth2", "client_cert", "ca_cert", "is_rest_hook"}
#: Fields that a polling endpoint must leave empty.
_FOR_REQUESTS = {"url", "headers", "oauth2", "client_cert", "ca_cert", "rate_limit"}
OWN_SECRET = "An endpoint that polls has a shared secret that is made for it."


@conceals_variables
def build_endpoint(
    hub: HubContext, fields: Mapping[str, Any], *, by_customer: bool = False
) -> EndpointRecord:
    """Validate the fields, and return the record of a new endpoint without storing it.

    Raises `InvalidEndpoint`.
    """
    now = hub.store.now()
    values = {"url": "", "tenant": "", "format": None, "created_at": now, **fields}
    if values.get("all_tenants") is True and parsing.is_blank(values["tenant"]):
        values["tenant"] = NO_TENANT
    kind = str(values.get("kind") or "push").strip().lower()
    if (kind != "push" or values.get("destination")) and parsing.is_blank(values["url"]):
        del values["url"]
    endpoint = EndpointRecord(**clean_fields(hub.settings, values, values["format"]))
    endpoint = destinations.with_clean_destination(hub, endpoint)
    if endpoint.polls and poll_secrets.app_id_in(endpoint.secret) != endpoint.app_id:
        endpoint = replace(endpoint, secret=poll_secrets.generate(endpoint.app_id))
    if values.get("envelope") is None:
        endpoint = replace(endpoint, envelope=default_envelope(hub.settings, endpoint.format))
    endpoint = replace(
        endpoint,
        host=endpoint.host_of_url,
        silent_since=now if endpoint.polls else endpoint.silent_since,
    )
    return verification.after_change(
        hub, None, _check_combination(hub, endpoint), by_customer=by_customer
    )


@conceals_variables
def apply_fields(
    hub: HubContext, old: EndpointRecord, fields: Mapping[str, Any], *, by_customer: bool = False
) -> EndpointRecord:
    """Return a copy of the endpoint with the fields set, and with the changes that they imply.

    For example, a new URL ends a pause after a 410. Only changed values are validated, so that an
    endpoint which breaks a newer rule can still be disabled. Raises `InvalidEndpoint`.
    """
    values = {name: value for name, value in fields.items() if value != getattr(old, name)}
    if old.is_unreadable and not values.keys().isdisjoint({*CREDENTIALS, *_INTERDEPENDENT}):
        raise InvalidEndpoint({"": f"Nothing was changed: {UNREADABLE}."})
    new = replace(old, **clean_fields(hub.settings, values, values.get("format", old.format_name)))
    if (new.kind or "push") != (old.kind or "push"):
        raise InvalidEndpoint({"kind": "The kind cannot change. Add a new endpoint."})
    if "destination" in values and new.tenant == old.tenant:
        new = destinations.with_clean_destination(hub, new)
    changed, implied = new.differences(old), dict[str, Any]()
    if "tenant" in changed:
        problem = "The tenant cannot change: the endpoint holds that tenant's events."
        raise InvalidEndpoint({"tenant": problem})
    if bool(new.all_tenants) != bool(old.all_tenants):
        problem = "This flag cannot change, or events would cross tenants. Add a new endpoint."
        raise InvalidEndpoint({"all_tenants": problem})
    if "app_id" in changed and is_endpoint_id(old.app_id):
        raise InvalidEndpoint({"app_id": "The app id cannot change: events are stored under it."})
    if "url" in changed:
        implied["host"] = new.host_of_url
    if "notify_email" in changed:  # The new address has not had a mail about the failures.
        implied["is_told_failing"] = None
    if "enabled" in changed:
        implied |= {"disabled_reason": "", "disabled_by": None if new.enabled else new.disabled_by}
        implied["catches_up"] = fields.get("catches_up")
    if changed & REQUEST_FIELDS or (_is_stopped(old) and not _is_stopped(new)):
        implied["gone_at"] = None
    is_restarted = old.stop and not replace(new, **implied).stop
    if new.failing_since and (is_restarted or changed & {"url", "destination"}):
        implied["failing_since"] = hub.store.now()  # Restart the countdown to being disabled.
    if new.silent_since and is_restarted:
        implied["silent_since"] = hub.store.now()
    new = replace(new, **{name: value for name, value in implied.items() if name not in values})
    if "format" in changed:
        new = _without_text_secrets(hub, old, new)
    if changed & {"format", "envelope"}:
        new = replace(new, envelope=_envelope(hub, old, new, is_given="envelope" in fields))
    new = (
        _check_combination(hub, new)
        if changed & _INTERDEPENDENT or (new.polls and changed & _FOR_REQUESTS)
        else new
    )
    return verification.after_change(hub, old, new, by_customer=by_customer)


def _envelope(hub: HubContext, old: EndpointRecord, new: EndpointRecord, *, is_given: bool) -> bool:
    """Return the endpoint's `envelope` value (whether it gets batches) after an update.

    `is_given` means that the update sets `envelope`. That value is then used, and `None` means the
    new format's default. Otherwise the old value is kept, with one exception. Batches are turned
    off when the endpoint moves from a format that batches by default to a format that does not.
    """
    old_default, new_default = (
        default_envelope(hub.settings, endpoint.format_name) for endpoint in (old, new)
    )
    if is_given:
        return new_default if new.envelope is None else new.envelope
    return old.envelope is not False and (new_default or not old_default)


def _is_stopped(endpoint: EndpointRecord) -> bool:
    """Return whether the endpoint is disabled, or was paused by a person."""
    return endpoint.stop in ("disabled", "operator")


def _without_text_secrets(
    hub: HubContext, old: EndpointRecord, new: EndpointRecord
) -> EndpointRecord:
    """Drop unsuitable old secrets when an endpoint changes to Standard Webhooks signatures.

    Other signature schemes can use any text as a secret. Standard Webhooks decodes a secret as
    base64, which turns arbitrary text into a weak key or fails. Raises `InvalidEndpoint` if the
    endpoint keeps its current secret and that secret is unsuitable.
    """

    def is_strong_key(secret: str) -> bool:
        return secrets.is_signing_key(secret) and not any(secrets.weaknesses(secret))

    old_format = hub.settings.all_formats.get(old.format_name)
    new_format = hub.settings.all_formats.get(new.format_name)
    if not new_format or new_format.sign or (old_format and not old_format.sign):
        return new
    if new.secret == old.secret and not is_strong_key(new.secret):
        problem = tr("This format needs a secret that starts with whsec_. Rotate the secret first.")
        raise InvalidEndpoint({"format": problem})
    return replace(
        new, retired_secrets=[pair for pair in new.retired_secrets if is_strong_key(pair[0])]
    )


def _check_combination(hub: HubContext, endpoint: EndpointRecord) -> EndpointRecord:
    """Return the endpoint, or raise `InvalidEndpoint` if its fields contradict each other."""
    if endpoint.polls:
        return _check_polling_endpoint(endpoint)
    if endpoint.has_destination:
        problem = "An endpoint with a destination has no URL, so this must be empty."
        if problems := {name: problem for name in sorted(_FOR_A_URL) if getattr(endpoint, name)}:
            raise InvalidEndpoint(problems)
        if not guide(hub.settings, endpoint.format_name).suits_a_destination:
            raise InvalidEndpoint({"format": tr("A destination needs a format that makes JSON.")})
        return endpoint
    if (endpoint_format := hub.settings.all_formats.get(endpoint.format_name)) is None:
        # The format is no longer configured, so nothing is sent. Allow the change anyway, so that
        # a leaked secret can still be replaced.
        return endpoint
    if isinstance(endpoint_format.sign, HmacSigner) and endpoint.uses_ed25519:
        raise InvalidEndpoint(
            {"format": tr("This format needs a shared secret, not an ed25519 key.")}
        )
    try:
        endpoint.as_endpoint().check_secrets(endpoint_format)
    except ConfigurationError as error:
        raise InvalidEndpoint({"": capitalised(str(error))}) from None
    return endpoint


def _check_polling_endpoint(endpoint: EndpointRecord) -> EndpointRecord:
    problem = "An endpoint that polls gets no requests, so this must be empty."
    if problems := {name: problem for name in sorted(_FOR_REQUESTS) if getattr(endpoint, name)}:
        raise InvalidEndpoint(problems)
    if poll_secrets.app_id_in(endpoint.secret) != endpoint.app_id:
        raise InvalidEndpoint({"secret": OWN_SECRET})
    return endpoint


@conceals_variables
def change(
    hub: HubContext, app_id: str, decide: Change, *, by_customer: bool = False
) -> EndpointRecord:
    """Change an endpoint in the database, and return its new record.

    `decide` is called with the current record, and returns the fields to set. The row is locked
    from the read to the write, so a concurrent change is not overwritten.
    """
    with hub.store.atomic():
        old = lock_endpoint(hub, app_id)
        new = apply_fields(hub, old, decide(old), by_customer=by_customer)
        hub.store.update_endpoints([(old, new)])
        redis_sync.note_change(hub, old, new)  # First, so that sending waits for no signal.
        audit.record_change(hub, old, new)
    return new


def apply_standing(
    hub: HubContext, endpoints: Sequence[EndpointRecord], old: Standing, new: Standing
) -> None:
    """Update a tenant's endpoints, and their state in Redis, for a new plan or suspension.

    `old` and `new` are the tenant's plan and suspension before and after the change. Call this in
    the transaction that saves `new`. That transaction must have locked the endpoints' rows.
    """
    now, revisions = hub.store.now(), []
    for endpoint in endpoints:
        if endpoint.all_tenants:
            continue
        changed = replace(endpoint, standing=new)
        if old.suspended_at and not new.suspended_at:
            changed = _without_time_since(changed, old.suspended_at, now)
        revisions.append((replace(endpoint, standing=old), changed))
    hub.store.update_endpoints(revisions)
    for revision in revisions:
        redis_sync.note_change(hub, *revision)


def _without_time_since(endpoint: EndpointRecord, start: datetime, now: datetime) -> EndpointRecord:
    """Return a copy of the endpoint whose `failing_since` and `silent_since` are moved later.

    An endpoint is disabled when it has been failing or silent for too long. (Silent means that it
    does not poll although it should, or that its URL is not verified.) The two times are moved so
    that the period from `start` to `now`, such as a suspension, does not count toward that limit.
    """

    def moved(since: datetime | None) -> datetime | None:
        return since and now - max(start - since, timedelta())

    return replace(
        endpoint,
        failing_since=moved(endpoint.failing_since),
        silent_since=moved(endpoint.silent_since),
    )


def delete(hub: HubContext, app_id: str) -> None:
    """Delete the endpoint's row. Its events and history are purged after the commit."""
    with hub.store.atomic():
        # Lock the endpoint before its jobs, as a job does, or the two could deadlock.
        for endpoint in hub.store.lock_endpoints([app_id], wait=True):
            audit.record_change(hub, endpoint, None)
        hub.delete_model([app_id])
        hub.store.delete_endpoint(app_id)
        redis_sync.note_deletion(hub, app_id)


def lock_endpoint(hub: HubContext, app_id: str) -> EndpointRecord:
    """Lock the endpoint's row and return its record, or raise `NotFound`."""
    for endpoint in hub.store.lock_endpoints([app_id], wait=True):
        return endpoint
    raise NotFound(tr("There is no such endpoint."))


def require_enabled(endpoint: EndpointRecord) -> EndpointRecord:
    if not endpoint.enabled:
        raise WrongState(tr("This endpoint is disabled. Enable it first."))
    return endpoint


def require_unsuspended(endpoint: EndpointRecord) -> EndpointRecord:
    """Return the endpoint, or raise `WrongState`, with the reason, if its tenant is suspended."""
    if endpoint.is_suspended:
        raise WrongState(describe_suspension(endpoint.standing))
    return endpoint


def describe_suspension(standing: Standing) -> str:
    """Return the translated sentences that tell a customer of their suspension and its reason."""
    reason = standing.suspension_reason or ""
    return tr(
        "Webhooks are suspended for your account. The reason is: {reason}",
        reason=reason if reason.endswith((".", "!", "?")) else f"{reason}.",
    )


def require_readable(endpoint: EndpointRecord) -> EndpointRecord:
    """Return the endpoint, or raise `ConfigurationError` if its credentials cannot be decrypted."""
    if endpoint.is_unreadable:
        raise ConfigurationError(f"Nothing can be shown or changed: {UNREADABLE}.")
    return endpoint


def rotate_secret(
    hub: HubContext, app_id: str, grace: timedelta | float, ed25519: bool | None
) -> EndpointRecord:
    """Give the endpoint a new secret, and keep signing with the old secrets until `grace` ends.

    If `ed25519` is `None`, the new secret is of the same kind as the old secret.
    """
    now = time.time()
    end = now + parsing.named("grace", parsing.seconds_or_zero, grace)

    def rotate(endpoint: EndpointRecord) -> dict[str, Any]:
        old: list[Any] = [[require_readable(endpoint).secret, end], *endpoint.retired_secrets]
        use_ed25519 = endpoint.uses_ed25519 if ed25519 is None else ed25519
        if use_ed25519 and endpoint.polls:
            raise InvalidEndpoint({"ed25519": OWN_SECRET})
        return {
            "retired_secrets": [
                [secret, min(until, end)] for secret, until in old if min(until, end) > now
            ],
            "secret": poll_secrets.generate(app_id)
            if endpoint.polls
            else secrets.generate_secret(ed25519=use_ed25519),
        }

    return change(hub, app_id, rotate)


def end_old_secrets(hub: HubContext, app_id: str) -> EndpointRecord:
    return change(hub, app_id, lambda _: {"retired_secrets": []})


@conceals_variables
def encrypt_all(hub: HubContext) -> tuple[int, str | None]:
    """Encrypt every endpoint's credentials again with the first of the `encryption_keys`.

    Return the number of rewritten endpoints, and a warning if some could not be decrypted.
    """
    if not hub.settings.encryption_keys:
        raise ConfigurationError("Set webhook_batch_encryption_keys first.")
    rewritten, unreadable = 0, []
    for app_id in hub.store.app_ids("all"):
        # Lock the row, so that rewriting it cannot undo a concurrent change.
        with hub.store.atomic():
            for stored in hub.store.lock_endpoints([app_id], wait=True):
                if stored.is_unreadable:
                    unreadable.append(app_id)
                else:
                    hub.store.rewrite_credentials(stored)
                    rewritten += 1
    if not unreadable:
        return rewritten, None
    return rewritten, (
        f"None of the keys opens {len(unreadable):,} more, such as {unreadable[0]}. "
        "They were left as they were. Add the key that they were encrypted with."
    )
