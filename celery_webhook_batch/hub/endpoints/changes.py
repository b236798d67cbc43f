"""What a new endpoint must be, and what a change to one implies."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any

from ...base.concealing import conceals_variables
from ...base.encoding import is_endpoint_id
from ...base.language import tr
from ...config import parsing, secrets
from ...errors import ConfigurationError, WrongState
from ...formats.signers import HmacSigner
from ..context import HubContext
from ..errors import InvalidEndpoint, NotFound
from . import poll_secrets, redis_sync, verification
from .encryption import UNREADABLE
from .formats import default_envelope
from .record import CREDENTIALS, NO_TENANT, REQUEST_FIELDS, EndpointRecord
from .validation import clean_fields

#: Takes an endpoint as it is stored, and returns the fields to set.
Change = Callable[[EndpointRecord], Mapping[str, Any]]
_INTERDEPENDENT = {"url", "secret", "headers", "oauth2", "client_cert", "ca_cert", "format"}
_FOR_REQUESTS = {"url", "headers", "oauth2", "client_cert", "ca_cert", "rate_limit"}
OWN_SECRET = "An endpoint that polls has a shared secret that is made for it."


@conceals_variables
def made(
    hub: HubContext, fields: Mapping[str, Any], *, by_customer: bool = False
) -> EndpointRecord:
    """A new endpoint, not stored yet. Raises `InvalidEndpoint`."""
    now = hub.store.now()
    given = {"url": "", "tenant": "", "format": None, "created_at": now, **fields}
    if given.get("all_tenants") is True and parsing.is_blank(given["tenant"]):
        given["tenant"] = NO_TENANT
    if str(given.get("kind")).strip().lower() == "poll" and parsing.is_blank(given["url"]):
        del given["url"]
    endpoint = EndpointRecord(**clean_fields(hub.settings, given, given["format"]))
    if endpoint.polls and poll_secrets.app_id_in(endpoint.secret) != endpoint.app_id:
        endpoint = replace(endpoint, secret=poll_secrets.new(endpoint.app_id))
    if given.get("envelope") is None:
        endpoint = replace(endpoint, envelope=default_envelope(hub.settings, endpoint.format))
    endpoint = replace(
        endpoint,
        host=endpoint.host_of_url,
        silent_since=now if endpoint.polls else endpoint.silent_since,
    )
    return verification.after_change(hub, None, _usable(hub, endpoint), by_customer=by_customer)


@conceals_variables
def revised(
    hub: HubContext, old: EndpointRecord, fields: Mapping[str, Any], *, by_customer: bool = False
) -> EndpointRecord:
    """The endpoint with these fields set, and with all that this implies.

    Only what is new is checked, so that a rule made since does not keep it from being disabled.
    """
    given = {name: value for name, value in fields.items() if value != getattr(old, name)}
    if old.is_unreadable and not given.keys().isdisjoint({*CREDENTIALS, *_INTERDEPENDENT}):
        raise InvalidEndpoint({"": f"Nothing was changed: {UNREADABLE}."})
    new = replace(old, **clean_fields(hub.settings, given, given.get("format", old.format_name)))
    changed, implied = new.differences(old), dict[str, Any]()
    if "tenant" in changed:
        problem = "It cannot change: the endpoint holds that tenant's events."
        raise InvalidEndpoint({"tenant": problem})
    if bool(new.all_tenants) != bool(old.all_tenants):
        problem = "It cannot change, or events would cross between tenants. Add a new endpoint."
        raise InvalidEndpoint({"all_tenants": problem})
    if new.polls != old.polls:
        raise InvalidEndpoint({"kind": "It cannot change. Add a new endpoint."})
    if "app_id" in changed and is_endpoint_id(old.app_id):
        raise InvalidEndpoint({"app_id": "It cannot change: the endpoint's events are under it."})
    if "url" in changed:
        implied["host"] = new.host_of_url
    if "notify_email" in changed:  # The new address has been told nothing.
        implied["is_told_failing"] = None
    if "enabled" in changed:
        implied |= {"disabled_reason": "", "disabled_by": None if new.enabled else new.disabled_by}
    if changed & REQUEST_FIELDS or (_is_stopped(old) and not _is_stopped(new)):
        implied["gone_at"] = None
    is_restarted = old.stop and not replace(new, **implied).stop
    if new.failing_since and (is_restarted or "url" in changed):
        implied["failing_since"] = hub.store.now()  # It gets the whole of history_days again.
    if new.silent_since and is_restarted:
        implied["silent_since"] = hub.store.now()
    new = replace(new, **{name: value for name, value in implied.items() if name not in given})
    if "format" in changed:
        new = _without_text_secrets(hub, old, new)
    if changed & {"format", "envelope"}:
        new = replace(new, envelope=_envelope(hub, old, new, is_given="envelope" in fields))
    new = (
        _usable(hub, new)
        if changed & _INTERDEPENDENT or (new.polls and changed & _FOR_REQUESTS)
        else new
    )
    return verification.after_change(hub, old, new, by_customer=by_customer)


def _envelope(hub: HubContext, old: EndpointRecord, new: EndpointRecord, *, is_given: bool) -> bool:
    """Return whether a changed endpoint gets batches.

    Batches that it got unasked in its old format do not carry over to a format that needs asking.
    """
    old_default, new_default = (
        default_envelope(hub.settings, endpoint.format_name) for endpoint in (old, new)
    )
    if is_given:
        return new_default if new.envelope is None else new.envelope
    return old.envelope is not False and (new_default or not old_default)


def _is_stopped(endpoint: EndpointRecord) -> bool:
    return endpoint.stop in ("disabled", "operator")


def _without_text_secrets(
    hub: HubContext, old: EndpointRecord, new: EndpointRecord
) -> EndpointRecord:
    """Standard Webhooks would decode such a secret as base64, to a short key or to none."""

    def is_sound(secret: str) -> bool:
        return secrets.is_signing_key(secret) and not any(secrets.weaknesses(secret))

    was, now = (hub.settings.all_formats.get(one.format_name) for one in (old, new))
    if not now or now.sign or (was and not was.sign):
        return new
    if new.secret == old.secret and not is_sound(new.secret):
        problem = tr("This format needs a secret that starts with whsec_. Rotate the secret first.")
        raise InvalidEndpoint({"format": problem})
    return replace(new, retired_secrets=[one for one in new.retired_secrets if is_sound(one[0])])


def _usable(hub: HubContext, endpoint: EndpointRecord) -> EndpointRecord:
    """Fields that are each valid may still contradict each other."""
    if endpoint.polls:
        return _fit_to_poll(endpoint)
    if (its := hub.settings.all_formats.get(endpoint.format_name)) is None:
        # Nothing is sent just now, and that must not keep a leak from being mended.
        return endpoint
    if isinstance(its.sign, HmacSigner) and endpoint.uses_ed25519:
        raise InvalidEndpoint(
            {"format": tr("This format needs a shared secret, not an ed25519 key.")}
        )
    try:
        endpoint.as_endpoint().check_secrets(its)
    except ConfigurationError as error:
        raise InvalidEndpoint({"": str(error)[:1].upper() + str(error)[1:]}) from None
    return endpoint


def _fit_to_poll(endpoint: EndpointRecord) -> EndpointRecord:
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
    """For a person's change. It is decided under the row's lock, and so undoes nobody else's."""
    with hub.store.atomic():
        old = locked(hub, app_id)
        new = revised(hub, old, decide(old), by_customer=by_customer)
        hub.store.update_endpoints([(old, new)])
        redis_sync.note_change(hub, old, new)
    return new


def delete(hub: HubContext, app_id: str) -> None:
    with hub.store.atomic():
        hub.delete_model(app_id)
        hub.store.delete_endpoint(app_id)
        redis_sync.note_deletion(hub, app_id)


def locked(hub: HubContext, app_id: str) -> EndpointRecord:
    for endpoint in hub.store.lock_endpoints([app_id], wait=True):
        return endpoint
    raise NotFound(tr("There is no such endpoint."))


def require_enabled(endpoint: EndpointRecord) -> EndpointRecord:
    if not endpoint.enabled:
        raise WrongState(tr("This endpoint is disabled. Enable it first."))
    return endpoint


def require_readable(endpoint: EndpointRecord) -> EndpointRecord:
    if endpoint.is_unreadable:
        raise ConfigurationError(f"Nothing can be shown or changed: {UNREADABLE}.")
    return endpoint


def rotate_secret(
    hub: HubContext, app_id: str, grace: timedelta | float, ed25519: bool | None
) -> EndpointRecord:
    """Requests are signed with both until `grace` ends. By default the kind of secret stays."""
    now = time.time()
    end = now + parsing.named("grace", parsing.seconds_or_zero, grace)

    def rotate(endpoint: EndpointRecord) -> dict[str, Any]:
        old: list[Any] = [[require_readable(endpoint).secret, end], *endpoint.retired_secrets]
        kind = endpoint.uses_ed25519 if ed25519 is None else ed25519
        if kind and endpoint.polls:
            raise InvalidEndpoint({"ed25519": OWN_SECRET})
        return {
            "retired_secrets": [
                [one, min(until, end)] for one, until in old if min(until, end) > now
            ],
            "secret": poll_secrets.new(app_id)
            if endpoint.polls
            else secrets.generate_secret(ed25519=kind),
        }

    return change(hub, app_id, rotate)


def end_old_secrets(hub: HubContext, app_id: str) -> EndpointRecord:
    return change(hub, app_id, lambda _: {"retired_secrets": []})


@conceals_variables
def encrypt_all(hub: HubContext) -> tuple[int, str | None]:
    """With the first key. Returns how many that was, and a sentence if no key opens some."""
    if not hub.settings.encryption_keys:
        raise ConfigurationError("Set webhook_batch_encryption_keys first.")
    done, unreadable = 0, []
    for app_id in hub.store.app_ids("all"):
        # Under the row's lock, so that a change that is made meanwhile is not undone.
        with hub.store.atomic():
            for stored in hub.store.lock_endpoints([app_id], wait=True):
                if stored.is_unreadable:
                    unreadable.append(app_id)
                else:
                    hub.store.rewrite_credentials(stored)
                    done += 1
    if not unreadable:
        return done, None
    return done, (
        f"None of the keys opens {len(unreadable):,} more, such as {unreadable[0]}. "
        "They were left as they were. Add the key that they were encrypted with."
    )
