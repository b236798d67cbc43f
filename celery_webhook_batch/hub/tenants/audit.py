"""Writes the tenants' audit logs, which say who changed or did what, and who read a secret.

The code that makes a change records it, in the same transaction. That code need not know who is
acting: `TenantWebhooks`, the admin, a command or a worker says so beforehand, with `acting_as`.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from datetime import datetime, timezone
from functools import partial
from typing import Any

from ...base.blocks import block, setting
from ...base.concealing import conceals_variables
from ...errors import BufferFull, ConfigurationError, WrongState
from ..context import HubContext
from ..endpoints.record import CREDENTIALS, OPTIONS, EndpointRecord
from ..store.audit import NewEntry
from .access import clean_actor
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
#: The fields in which 0 or `False` is a choice, and does not stand for "not set".
_SET_IF_FALSE = (*OPTIONS, "enabled", "envelope")
#: The fields that only staff see. `disabled_reason` can quote an error about our own network.
_FOR_STAFF = {"metadata", "disabled_reason"}
#: The fields that change with an action, or as its consequence, and do not make it an update.
_STATE = {"enabled", "disabled_by", "disabled_reason", "paused_by", "gone_at", "is_unverified"}

#: What an entry is about: a tenant, given by its name, or an endpoint.
Subject = str | EndpointRecord

_actor = ContextVar("webhook_batch_actor", default=APPLICATION)


@block
def acting_as(actor: object, *, name_for_customers: str | None = None) -> Iterator[None]:
    """Name the actor of everything that the audit log records inside the block.

    `actor` is a name, or any object whose `str` is a name. If it is `None` or blank, this context
    manager has no effect. If `name_for_customers` is given, customers who read the log see that
    name instead. A `TenantWebhooks` that was created with an `actor` still records that actor.
    """
    if not isinstance(actor, Actor):
        name = clean_actor(actor)
        actor = Actor(name, clean_actor(name_for_customers)) if name else _actor.get()
    yield from setting(_actor, actor, "acting_as")


def acting_as_staff(login: str) -> AbstractContextManager[None]:
    """Name a member of staff as the actor in the audit entries that are added inside the block.

    Customers who read the log see "staff" instead of `login`.
    """
    return acting_as(clean_actor(login) or "staff", name_for_customers="staff")


def current_actor() -> Actor:
    return _actor.get()


def record(
    hub: HubContext,
    subject: Subject,
    action: str,
    changes: Mapping[str, tuple[Any, Any]] = {},
    /,
    **arguments: object,
) -> int:
    """Add an entry to the audit log, and return the entry's id.

    `subject` is a tenant's name or an endpoint. `changes` maps each changed field to its old and
    new value. Each keyword argument that is not `None` is recorded as one more change, with no old
    value. Neither `changes` nor the keyword arguments may hold a credential.
    """
    return hub.store.add_audit_entry(_entry(subject, action, {**changes, **_as_changes(arguments)}))


def record_each(
    hub: HubContext, action: str, subjects: Iterable[tuple[Subject, Mapping[str, object]]]
) -> None:
    """Add an audit entry with the same `action` for each of many subjects, in few statements.

    Each item of `subjects` is a pair: a tenant's name or an endpoint, and the action's arguments.
    """
    hub.store.add_audit_entries(
        _entry(subject, action, _as_changes(arguments)) for subject, arguments in subjects
    )


@contextmanager
def recording(
    hub: HubContext, endpoint: EndpointRecord | None, action: str, /, **arguments: object
) -> Iterator[None]:
    """Add an audit entry, and then run the `with` block, which carries out the action.

    Use this for an action that is not part of a database transaction. The entry is deleted again if
    the block raises `WrongState`, `BufferFull` or `ConfigurationError`, since nothing was then
    done. Nothing is recorded if `endpoint` is `None`, as it is for an endpoint that is defined in
    the settings.
    """
    entry_id = endpoint and record(hub, endpoint, action, **arguments)
    try:
        yield
    except (WrongState, BufferFull, ConfigurationError):
        if entry_id:
            hub.store.delete_audit_entry(entry_id)
        raise


@conceals_variables
def record_change(hub: HubContext, old: EndpointRecord | None, new: EndpointRecord | None) -> None:
    """Record that an endpoint was added, changed or deleted. See `record_changes`."""
    record_changes(hub, [(old, new)])


@conceals_variables
def record_changes(
    hub: HubContext, revisions: Iterable[tuple[EndpointRecord | None, EndpointRecord | None]]
) -> None:
    """Record each (old, new) pair of endpoints, and send `endpoint_changed` after the commit.

    Call this in the transaction of the changes. `old` is `None` for an added endpoint, and `new`
    for a deleted one. No statement is run if only bookkeeping has changed, such as the time of the
    last failure.
    """
    added = []
    for old, new in revisions:
        if (endpoint := new or old) and (changes := _changes(old, new)):
            action = "create" if not old else "delete" if not new else _action_of(changes)
            added.append(_entry(endpoint, action, changes))
    if added:
        hub.store.add_audit_entries(added)
        hub.store.after_commit(partial(_send_signals, hub, added))


def entries(
    hub: HubContext, tenant: str, limit: int, before: int | None, *, for_staff: bool
) -> list[AuditEntry]:
    """Return a tenant's entries, newest first, with only what the reader may see."""
    found = hub.store.audit_entries(tenant, limit, before, for_staff=for_staff)
    return found if for_staff else list(map(_for_customers, found))


def _entry(subject: Subject, action: str, changes: Mapping[str, tuple[Any, Any]]) -> NewEntry:
    values = {name: list(map(_as_json, pair)) for name, pair in changes.items()}
    if isinstance(subject, str):
        return NewEntry(subject, _actor.get(), action, None, values, is_internal=False)
    is_internal = subject.all_tenants or (changes and changes.keys() <= _FOR_STAFF)
    return NewEntry(subject.tenant, _actor.get(), action, subject.app_id, values, bool(is_internal))


def _as_changes(arguments: Mapping[str, object]) -> dict[str, tuple[Any, Any]]:
    return {name: (None, value) for name, value in arguments.items() if value is not None}


def _send_signals(hub: HubContext, added: Iterable[NewEntry]) -> None:
    """Send `endpoint_changed` for each of the entries.

    If the worker itself made the change, the signal is queued for the thread that runs the
    application's signal handlers. A slow handler would otherwise block a thread that deliveries
    depend on.
    """

    def send(entry: NewEntry) -> None:
        with acting_as(APPLICATION):  # What a receiver changes is not the first actor's doing.
            hub.on_changed(entry.tenant, str(entry.app_id), entry.action, entry.actor.name)

    for entry in added:
        if entry.actor is WORKER:
            hub.runtime.queue_signal(partial(send, entry), str(entry.app_id))
        else:
            send(entry)


def _for_customers(entry: AuditEntry) -> AuditEntry:
    changes = {name: pair for name, pair in entry.changes.items() if name not in _FOR_STAFF}
    return entry._replace(changes=changes)


def _changes(old: EndpointRecord | None, new: EndpointRecord | None) -> dict[str, tuple[Any, Any]]:
    """Return the old and the new value of each recorded field that differs, with no credential."""
    changes = {}
    for name in (*_SHOWN, *_HIDDEN_FIELDS):
        before, after = (getattr(endpoint, name, None) for endpoint in (old, new))
        is_set = any(
            value or (name in _SET_IF_FALSE and value is not None) for value in (before, after)
        )
        if before != after and is_set:
            is_shown = name in _SHOWN
            changes[name] = (before, after) if is_shown else (_hidden(before), _hidden(after))
    for name in changes.keys() & {"url", "destination"}:
        before, after = (endpoint and endpoint.origin for endpoint in (old, new))
        if before != after:
            changes[name] = before, after
    if not (old and new):
        changes.pop("app_id", None)
    elif old.gone_at and new.gone_at:  # The endpoint has only answered 410 once more.
        changes.pop("gone_at", None)
    return changes


def _hidden(value: object) -> str | None:
    return HIDDEN if value else None


def _action_of(changes: Mapping[str, tuple[Any, Any]]) -> str:
    """Return the audit log's name for a change to an endpoint, such as "pause" or "update".

    That is usually the name of the `TenantWebhooks` method that makes such a change.
    """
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
