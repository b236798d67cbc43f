"""The commands for stored endpoints, which are the customers' endpoints in the database.

Each command imports the database code only when it runs.
"""

from __future__ import annotations

import json
import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..base.text import printable
from ..config import catalogue
from .common import (
    app_argument,
    duration,
    json_option,
    limit_option,
    print_json,
    project_hub,
    row_limit,
    say,
    staff_service,
    yes_option,
)
from .tables import table

if TYPE_CHECKING:
    from ..hub.core import DatabaseHub
    from ..hub.endpoints.record import EndpointRecord
    from ..hub.store.endpoints import Subscription

#: The fields whose values are given as JSON. Every other field takes its text as it is.
_JSON_FIELDS = ("headers", "oauth2", "destination")
#: The fields of an endpoint that are never printed, since they are only bookkeeping.
_INTERNAL_FIELDS = (
    *("id", "creation_digest", "host", "is_told_failing", "told_at", "set_aside_mailed_at"),
    *("challenges", "silent_since", "catches_up"),
)
#: The ways in which an endpoint can subscribe to a type, with the most specific first.
_WAYS: dict[Subscription, str] = {
    "name": "by name",
    "pattern": "by a pattern",
    "all": "to all types",
}

_fields_argument = click.argument("fields", nargs=-1, metavar="[FIELD=VALUE]...")
_reveal_option = click.option(
    "--reveal", is_flag=True, help="Also print the endpoint's full URL and its credentials."
)
_staff_owned_option = click.option(
    "--staff-owned/--no-staff-owned",
    default=None,
    help="Whether the endpoint belongs to staff, so that its customer can only look at it.",
)


def _parse_fields(pairs: tuple[str, ...], staff_owned: bool | None) -> dict[str, Any]:
    """Parse FIELD=VALUE arguments into a dict. A value of @PATH is read from that file.

    No error quotes a value, which may be a secret.
    """
    fields: dict[str, Any] = {} if staff_owned is None else {"staff_owned": staff_owned}
    for position, pair in enumerate(pairs, 1):
        key, equals, value = pair.partition("=")
        name = key.strip().lower().replace("-", "_")
        if not (equals and name.isidentifier()):
            raise click.UsageError(f"Field {position} must be written as FIELD=VALUE.")
        if name in fields:
            raise click.UsageError(
                f"{name} is given twice. To give a list, separate its items by commas."
            )
        try:
            if value.startswith("@"):
                value = Path(os.path.expanduser(value[1:])).read_text("utf-8-sig").rstrip("\r\n")
            fields[name] = json.loads(value or "null") if name in _JSON_FIELDS else value
        except OSError as error:
            raise click.UsageError(
                f"The file for {name} cannot be read: {error.strerror}."
            ) from None
        except UnicodeError:
            raise click.UsageError(f"The file for {name} must be UTF-8.") from None
        except (ValueError, RecursionError):
            raise click.UsageError(
                f'{name} must be a JSON object, as {{"name": "value"}}.'
            ) from None
    return fields


def _event_type(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    try:
        return None if value is None else catalogue.clean_name(value)
    except ValueError as error:
        raise click.BadParameter(f"it {error}.") from None


def _describe(
    hub: DatabaseHub, records: list[EndpointRecord], reveal: bool
) -> list[dict[str, Any]]:
    """Return a dict of each endpoint's fields and health. `reveal` adds its URL and credentials."""
    from ..hub.endpoints.changes import require_readable
    from ..hub.endpoints.encryption import UNREADABLE
    from ..hub.endpoints.record import CREDENTIALS, FIELDS
    from ..hub.status import health

    hidden = (*_INTERNAL_FIELDS, *(() if reveal else CREDENTIALS))
    described = []
    for record, status in zip(records, health.assess(hub, records, staff=True), strict=True):
        details = {name: getattr(record, name) for name in FIELDS if name not in hidden}
        details.update(
            origin=record.origin, format=record.format_name, state=status.state, why=status.why
        )
        if not reveal and (destination := record.as_destination()):
            details["destination"] = destination.without_key()
        details.update(waiting=status.waiting, set_aside=status.set_aside, not_sent=status.not_sent)
        if record.is_unreadable:
            details.update(state="unknown", why=f"In this process, {UNREADABLE}.")
        if reveal:
            details["public_key"] = require_readable(record).public_key
        described.append(details)
    return described


def _show(hub: DatabaseHub, endpoint: EndpointRecord, reveal: bool, as_json: bool) -> None:
    """Print one endpoint's fields and health, as JSON or one to a line.

    With `reveal`, the audit log first records that the credentials were read.
    """
    from ..hub.tenants import audit

    [details] = _describe(hub, [endpoint], reveal)
    if reveal:
        audit.record(hub, endpoint, "read_secret")
    if as_json:
        print_json(details)
        return
    for name, value in details.items():
        if value is None and name in ("waiting", "set_aside", "not_sent"):
            value = "unknown"
        if isinstance(value, dict | list):
            value = json.dumps(value, ensure_ascii=False) if value else None
        if value not in (None, ""):
            say(f"{name:<17} {value}")


@click.group()
def endpoints() -> None:
    """List, add, change and remove customers' endpoints.

    These are the endpoints in the database, not those in webhook_batch_endpoints. APP is an
    endpoint's app id, as `endpoints list` shows it.
    """


@endpoints.command("list")
@click.option("--tenant", help="List only this tenant's endpoints.")
@click.option(
    "--event-type",
    metavar="TYPE",
    callback=_event_type,
    help="List only the endpoints that subscribe to this type: first those that name it, then "
    "those with a pattern that covers it, and then those that take all types.",
)
@limit_option(50)
@json_option
def list_(tenant: str | None, event_type: str | None, limit: int | None, as_json: bool) -> None:
    """List the endpoints in the database, oldest first."""
    with project_hub() as hub:
        store, most = hub.store, row_limit(limit, 50, as_json)
        subscriptions = store.subscriptions_to(event_type) if event_type else {}
        if tenant is not None:
            app_ids = [record.app_id for record in store.endpoints_of(printable(tenant))]
        else:
            app_ids = list(subscriptions) if event_type else store.app_ids_oldest_first()
        if event_type:
            _warn_unless_in_catalogue(hub, event_type)
            app_ids = [
                app_id for way in _WAYS for app_id in app_ids if subscriptions.get(app_id) == way
            ]
        records = {record.app_id: record for record in store.endpoints(app_ids[:most])}
        chosen = [records[app_id] for app_id in app_ids[:most] if app_id in records]
        shown = _describe(hub, chosen, reveal=False)
    if event_type:
        shown = [details | {"subscribed_by": subscriptions[details["app_id"]]} for details in shown]
    if as_json:
        print_json(shown)
        return
    say(*_endpoint_table(shown) if shown else ["No stored endpoint was found."])
    if len(shown) < len(app_ids):
        say(f"And {len(app_ids) - len(shown):,} more; --limit 0 shows all.")
    if event_type and app_ids:
        counts = Counter(subscriptions[app_id] for app_id in app_ids)
        totals = ", ".join(f"{counts[way]:,} {text}" for way, text in _WAYS.items())
        say(f"Subscribed to {event_type}: {totals}.")


def _warn_unless_in_catalogue(hub: DatabaseHub, event_type: str) -> None:
    """Print a warning if the event type is not in the catalogue, since it is probably a typo.

    This is not an error, because a type that was removed from the catalogue can still have
    subscribers.
    """
    try:
        catalogue.refuse_unknown(event_type, hub.settings.allowed_types)
    except ValueError as error:
        click.echo(printable(f"Warning: a published type {error}."), err=True)


def _endpoint_table(shown: list[dict[str, Any]]) -> list[str]:
    """Return the lines that `endpoints list` prints for these endpoints."""
    has_owners = any(details["staff_owned"] for details in shown)

    def cells_of(details: dict[str, Any]) -> dict[str, Any]:
        cells = {"APP": details["app_id"]}
        cells["TENANT"] = "(all)" if details["all_tenants"] else details["tenant"]
        if has_owners:
            is_staffs = details["staff_owned"] or details["all_tenants"]
            cells["OWNER"] = "staff" if is_staffs else "customer"
        cells.update(ADDRESS=details["origin"], STATE=details["state"], FORMAT=details["format"])
        cells["TYPES"] = ", ".join(details["event_types"]) or "all"
        if "subscribed_by" in details:
            cells["SUBSCRIBED"] = _WAYS[details["subscribed_by"]]
        return cells | {"DESCRIPTION": details["description"]}

    rows = list(map(cells_of, shown))
    return table(list(rows[0]), [list(row.values()) for row in rows])


@endpoints.command()
@app_argument
@_reveal_option
@json_option
def show(app_id: str, reveal: bool, as_json: bool) -> None:
    """Show an endpoint's fields and health.

    APP is the endpoint's app id, as `endpoints list` shows it.
    """
    with project_hub() as hub:
        service, stored_id = staff_service(hub, app_id)
        _show(hub, service.endpoint(stored_id), reveal, as_json)


@endpoints.command()
@click.argument("tenant")
@click.argument("url", metavar="URL|KIND")
@_fields_argument
@_staff_owned_option
@_reveal_option
@json_option
def add(
    tenant: str,
    url: str,
    fields: tuple[str, ...],
    staff_owned: bool | None,
    reveal: bool,
    as_json: bool,
) -> None:
    """Add an endpoint for a tenant.

    Give the URL to send to, or the word poll for an endpoint that fetches its events itself. For a
    queue, a bucket or an event bus, give sqs, s3 or eventbridge instead, and add destination=JSON.
    Set other fields in the same way, such as event_types=order.* or description=Accounting. To read
    a field's value from a file, write @PATH as the value.
    """
    from ..hub.endpoints.validation import KINDS
    from ..hub.tenants.service import TenantWebhooks

    target: dict[str, Any] = {"kind" if url.strip().lower() in KINDS else "url": url}
    with project_hub() as hub:
        endpoint = TenantWebhooks(tenant, staff=True, hub=hub).create(
            **_parse_fields(fields, staff_owned) | target
        )
        _show(hub, endpoint, reveal, as_json)
    if not (reveal or as_json or endpoint.has_destination):
        say(f"`endpoints show {endpoint.app_id} --reveal` prints its secret.")


@endpoints.command()
@app_argument
@_fields_argument
@click.option(
    "--waive-verification",
    is_flag=True,
    help="Trust the endpoint's URL although it has not answered the verification challenge.",
)
@click.option("--rotate-secret", is_flag=True, help="Give the endpoint a new signing secret.")
@click.option(
    "--grace",
    default="1d",
    callback=duration,
    help="With --rotate-secret, how long requests are also signed with the old secret. "
    "Use 0 after a leak. Default: 1d.",
)
@_staff_owned_option
@_reveal_option
@json_option
def change(
    app_id: str,
    fields: tuple[str, ...],
    waive_verification: bool,
    rotate_secret: bool,
    grace: Any,
    staff_owned: bool | None,
    reveal: bool,
    as_json: bool,
) -> None:
    """Change an endpoint's fields, or rotate its secret.

    APP is the endpoint's app id. Fields that you do not name stay as they are. An empty VALUE
    clears a field, and a VALUE of @PATH is read from that file.
    """
    if not (fields or rotate_secret or waive_verification or staff_owned is not None):
        raise click.UsageError("Say what to change, as in description=Accounting.")
    with project_hub() as hub:
        service, stored_id = staff_service(hub, app_id)
        with hub.store.atomic():
            if waive_verification:
                service.waive_verification(stored_id)
            if rotate_secret:
                service.rotate_secret(stored_id, grace)
            endpoint = service.update(stored_id, **_parse_fields(fields, staff_owned))
        _show(hub, endpoint, reveal, as_json)


@endpoints.command()
@app_argument
@yes_option
@json_option
def remove(app_id: str, force: bool, as_json: bool) -> None:
    """Delete an endpoint, with its waiting events and its history.

    APP is the endpoint's app id. The command asks first, unless you give --force. There is no undo.
    """
    with project_hub() as hub:
        service, stored_id = staff_service(hub, app_id)
        if not force:
            endpoint, backlog = service.endpoint(stored_id), service.health(stored_id).backlog
            question = f"Delete {endpoint.label} of {endpoint.tenant}, with {backlog}?"
            click.confirm(f"{printable(question)} There is no undo.", abort=True, err=True)
        service.delete(stored_id)
    print_json({"removed": stored_id}) if as_json else say(f"Removed {stored_id}.")
