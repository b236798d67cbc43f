"""Writes the tenants' audit logs, which say who changed or did what, and who read a secret.

The code that makes a change records it, in the same transaction. That code need not know who is
acting: `TenantWebhooks`, the admin, a command or a worker says so beforehand, with `acting_as`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, timezone
from functools import partial
from typing import Any

from ...base.concealing import conceals_variables
from ...errors import WrongState
from ..context import HubContext
from ..endpoints.record import CREDENTIALS, OPTIONS, EndpointRecord
from .records import Actor, AuditEntry

#: The actor of a change that the application's own code makes without naming anybody.
APPLICATION = Actor("application")
WORKER = Actor("worker")
#: What the log has in place of a value that must not be recorded.
HIDDEN = "changed"

#: The fields of an endpoint that are recorded with their values, and those that are not.
_SHOWN = (
    *("app_id", "kind", "description", "event_types", "filter", "format", "envelope", *OPTIONS),
    *("all_tenants", "staff_owned", "is_rest_hook", "metadata", "notify_email", "notify_language"),
    *("enabled", "disabled_by", "disabled_reason", "paused_by", "gone_at", "is_unverified"),
)
_HIDDEN_FIELDS = (*CREDENTIALS, "ca_cert")
#: The fields that only staff see. `disabled_reason` can quote an error about our own network.
_FOR_STAFF = {"metadata", "disabled_reason"}
#: The fields that change with an action, or as its consequence, and do not make it an update.
_STATE = {"enabled", "disabled_by", "disabled_reason", "paused_by", "gone_at", "is_unverified"}

_actor = ContextVar("webhook_batch_actor", default=APPLICATION)


@contextmanager
def acting_as(actor: Actor) -> Iterator[None]:
    """Name the actor of everything that is recorded inside the block."""
    token = _actor.set(actor)
    try:
        yield
    finally:
        _actor.reset(token)


def current_actor() -> Actor:
    return _actor.get()


def record(
    hub: HubContext,
    subject: str | EndpointRecord,
    action: str,
    changes: Mapping[str, tuple[Any, Any]] = {},
    /,
    **arguments: object,
) -> int:
    """Add an entry about a tenant, given by its name, or about an endpoint. Return the entry's id.

    The action's `arguments` are recorded as changes with no old value, unless they are `None`.
    Neither they nor `changes` may hold a credential.
    """
    pairs = {**changes, **{key: (None, new) for key, new in arguments.items() if new is not None}}
    values = {name: list(map(_as_json, pair)) for name, pair in pairs.items()}
    add = partial(hub.store.add_audit_entry, actor=_actor.get(), action=action, changes=values)
    if isinstance(subject, str):
        return add(subject, app_id=None, is_internal=False)
    is_internal = subject.all_tenants or (changes and changes.keys() <= _FOR_STAFF)
    return add(subject.tenant, app_id=subject.app_id, is_internal=bool(is_internal))


@contextmanager
def recording(
    hub: HubContext, endpoint: EndpointRecord, action: str, /, **arguments: object
) -> Iterator[None]:
    """Record an action that no database transaction covers, just before the block carries it out.

    The entry is taken back if the block raises `WrongState`, since nothing was then done.
    """
    entry_id = record(hub, endpoint, action, **arguments)
    try:
        yield
    except WrongState:
        hub.store.delete_audit_entry(entry_id)
        raise


@conceals_variables
def record_change(hub: HubContext, old: EndpointRecord | None, new: EndpointRecord | None) -> None:
    """Record that an endpoint was added, changed or deleted, and announce that after the commit.

    Call this in the transaction of the change. Nothing happens if only bookkeeping has changed,
    such as the time of the last failure.
    """
    endpoint, changes = new or old, _changes(old, new)
    if endpoint and changes:
        action = "create" if not old else "delete" if not new else _action_of(changes)
        record(hub, endpoint, action, changes)
        hub.store.after_commit(partial(hub.on_changed, endpoint, action, _actor.get().name))


def entries(
    hub: HubContext, tenant: str, limit: int, before: int | None, *, for_staff: bool
) -> list[AuditEntry]:
    """Return a tenant's entries, newest first, with only what the reader may see."""
    found = hub.store.audit_entries(tenant, limit, before, for_staff=for_staff)
    return found if for_staff else list(map(_for_customers, found))


def _for_customers(entry: AuditEntry) -> AuditEntry:
    changes = {name: pair for name, pair in entry.changes.items() if name not in _FOR_STAFF}
    return entry._replace(changes=changes)


def _changes(old: EndpointRecord | None, new: EndpointRecord | None) -> dict[str, tuple[Any, Any]]:
    """Return the old and the new value of each recorded field that differs, with no credential."""
    changes = {}
    for name in (*_SHOWN, *_HIDDEN_FIELDS):
        before, after = (getattr(endpoint, name, None) for endpoint in (old, new))
        is_set = any(value or (name in OPTIONS and value is not None) for value in (before, after))
        if before != after and (is_set or (old and new and name == "envelope")):
            is_shown = name in _SHOWN
            changes[name] = (before, after) if is_shown else (_hidden(before), _hidden(after))
    origins = tuple(endpoint and endpoint.origin for endpoint in (old, new))
    if "url" in changes and origins[0] != origins[1]:
        changes["url"] = origins[0], origins[1]
    if not (old and new):
        del changes["app_id"]
    return changes


def _hidden(value: object) -> str | None:
    return HIDDEN if value else None


def _action_of(changes: Mapping[str, tuple[Any, Any]]) -> str:
    """Name a change to an endpoint after the method of `TenantWebhooks` that makes it."""
    if edited := changes.keys() - _STATE:
        if edited <= {"secret", "retired_secrets"}:
            return "rotate_secret" if "secret" in edited else "end_old_secrets"
        return "update"
    if "enabled" in changes:
        return "enable" if changes["enabled"][1] else "disable"
    if "paused_by" in changes:
        return "pause" if changes["paused_by"][1] else "resume"
    if "gone_at" in changes:
        return "gone" if changes["gone_at"][1] else "resume"
    return "verify" if "is_unverified" in changes else "disable"


def _as_json(value: object) -> object:
    return value.astimezone(timezone.utc).isoformat() if isinstance(value, datetime) else value
