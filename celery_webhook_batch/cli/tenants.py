"""The commands for tenants' plans, suspensions, audit logs and usage.

Each command imports the database code only when it runs.
"""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from ..base.text import plural
from .common import (
    TIME_HELP,
    format_utc,
    json_option,
    limit_option,
    parse_time,
    print_json,
    project_hub,
    row_limit,
    say,
)
from .tables import table

if TYPE_CHECKING:
    from ..hub.core import DatabaseHub
    from ..hub.tenants.records import AuditEntry, Usage
    from ..hub.tenants.service import TenantWebhooks

_ENTRIES_AT_ONCE = 1000
#: What is shown for a limit that the plan does not set.
_UNSET = {"rate_limit": "no limit", "event_types": "all", "kinds": "all"}

_tenant_argument = click.argument("tenant")


@contextmanager
def _tenant_service(tenant: str) -> Iterator[tuple[DatabaseHub, TenantWebhooks]]:
    """Yield the hub, and the tenant's `TenantWebhooks` with staff rights."""
    from ..hub.tenants.service import TenantWebhooks

    with project_hub() as hub:
        yield hub, TenantWebhooks(tenant, staff=True, hub=hub)


@click.group()
def tenants() -> None:
    """Manage a tenant's plan and suspension, and read its audit log.

    TENANT is the tenant's name, exactly as the application gives it to `publish`.
    """


@tenants.command()
@_tenant_argument
@json_option
def show(tenant: str, as_json: bool) -> None:
    """Show a tenant's plan, and whether it is suspended."""
    with _tenant_service(tenant) as (_, service):
        _show(service, as_json)


def _show(service: TenantWebhooks, as_json: bool) -> None:
    """Print the tenant's plan and suspension. In JSON, a limit that is not set is null."""
    plan, standing = service.plan(), service.standing()
    endpoints = [endpoint for endpoint in service.endpoints() if not endpoint.all_tenants]
    if as_json:
        summary = {"tenant": service.tenant, "endpoints": len(endpoints)}
        print_json(summary | standing._asdict() | {"plan": plan._asdict()})
        return
    suspension = "no"
    if standing.suspended_at:
        suspension = f"since {format_utc(standing.suspended_at)} UTC: {standing.suspension_reason}"
    lines = {"tenant": service.tenant, "endpoints": f"{len(endpoints):,}", "suspended": suspension}
    for name, limit, in_force in zip(plan._fields, plan, standing.plan, strict=True):
        if limit is None:
            lines[name] = f"{_UNSET.get(name, in_force)} (default)"
        else:
            lines[name] = str(limit) if isinstance(limit, int | str) else ", ".join(limit) or "none"
    say(*(f"{name:<15} {value}" for name, value in lines.items()))
    if not endpoints:
        say("This tenant has no endpoint. If you expected one, check the name.")


@tenants.command("set-plan")
@_tenant_argument
@click.option("--most-endpoints", metavar="COUNT", help="How many endpoints the customer can have.")
@click.option("--history-days", metavar="DAYS", help="How long events and requests are kept.")
@click.option(
    "--rate-limit", metavar="RATE", help="The most requests to each endpoint, such as 5/s."
)
@click.option(
    "--event-types",
    metavar="TYPES",
    help="The types that the endpoints can get, as in order.*,user.created, or [] for none.",
)
@click.option(
    "--kinds",
    metavar="KINDS",
    help="The kinds of endpoint that the customer can add, as in push,poll, or [] for none.",
)
@click.option("--replace", is_flag=True, help="Remove every limit that you do not name.")
@json_option
def set_plan(tenant: str, replace: bool, as_json: bool, **typed: str | None) -> None:
    """Change the limits of a tenant's plan.

    Limits that you do not name stay as they are, unless you give --replace. An empty value removes
    a limit from the plan, so that the application's settings apply instead. No endpoint and no
    waiting event is deleted. But if you lower the number of days for which history is kept, older
    events and requests are soon pruned.
    """
    from ..hub.tenants.plans import change_limits

    limits: dict[str, object] = {
        name: [] if value and value.strip() == "[]" else value
        for name, value in typed.items()
        if replace or value is not None
    }
    if not limits:
        raise click.UsageError("Name a limit, as in --most-endpoints 3, or give --replace.")
    with _tenant_service(tenant) as (hub, service):
        change_limits(hub, service.tenant, limits)
        _show(service, as_json)


@tenants.command()
@_tenant_argument
@click.option("--reason", required=True, help="Why. The customer reads this in the portal.")
@json_option
def suspend(tenant: str, reason: str, as_json: bool) -> None:
    """Stop all requests and polls for a tenant.

    This also covers endpoints that the customer adds later. The tenant's events wait until
    `tenants unsuspend`.
    """
    with _tenant_service(tenant) as (_, service):
        service.suspend(reason)
        _show(service, as_json)


@tenants.command()
@_tenant_argument
@json_option
def unsuspend(tenant: str, as_json: bool) -> None:
    """End a tenant's suspension, and send its waiting events."""
    with _tenant_service(tenant) as (_, service):
        service.unsuspend()
        _show(service, as_json)


@tenants.command()
@_tenant_argument
@click.option(
    "--before", type=int, metavar="ID", help="Only entries older than this one, for the next page."
)
@limit_option(50)
@json_option
def audit(tenant: str, before: int | None, limit: int | None, as_json: bool) -> None:
    """Show who changed or did what for a tenant, newest first."""
    most, entries = row_limit(limit, 50, as_json), list["AuditEntry"]()
    with _tenant_service(tenant) as (_, service):
        while most is None or len(entries) <= most:
            size = min(most + 1, _ENTRIES_AT_ONCE) if most else _ENTRIES_AT_ONCE
            entries += (page := service.audit(size, before=before))
            if len(page) < size:
                break
            before = page[-1].id
    shown = entries[:most]
    if as_json:
        print_json([entry._asdict() for entry in shown])
        return
    rows = [
        (entry.id, format_utc(entry.at), entry.actor, entry.action, entry.app_id, _changes(entry))
        for entry in shown
    ]
    header = ("ID", "TIME (UTC)", "ACTOR", "ACTION", "APP", "CHANGES")
    say(*table(header, rows) if rows else ["The audit log has no entry for this tenant."])
    if len(shown) < len(entries):
        say(f"There are more; --before {shown[-1].id} shows the next.")


def _changes(entry: AuditEntry) -> str | None:
    """Describe an entry's changes on one line, with the values as JSON."""

    def describe(old: object, new: object) -> str:
        values = [new] if old is None or old == new else [old, new]
        return " -> ".join(json.dumps(value, ensure_ascii=False) for value in values)

    return "; ".join(f"{name}: {describe(*pair)}" for name, pair in entry.changes.items()) or None


@click.command()
@click.option(
    "--since", required=True, callback=parse_time, help=f"A time on the first day. {TIME_HELP}"
)
@click.option(
    "--until", callback=parse_time, help="The last day, written like --since. Default: today."
)
@click.option("--tenant", help="Only this tenant's usage.")
@json_option
@click.option(
    "--csv",
    "as_csv",
    is_flag=True,
    help="Print CSV, in UTF-8 with a byte order mark. Every tenant's name follows an apostrophe, "
    "so that a spreadsheet keeps it as text. In a script, drop the name's first character.",
)
def usage(since: Any, until: Any, tenant: str | None, as_json: bool, as_csv: bool) -> None:
    """Show what was delivered to each tenant, by day.

    The days are whole days in UTC, and both the first and the last are included. DELIVERED counts
    deliveries, and BYTES is the size of their events. Both are exact. ATTEMPTS counts requests, and
    can be too low after a crash.
    """
    from ..hub.endpoints.validation import tenant_argument
    from ..hub.tenants.usage import read

    if as_json and as_csv:
        raise click.UsageError("Give either --json or --csv.")
    with project_hub() as hub, hub.store.long_work():
        days = read(hub, None if tenant is None else tenant_argument(tenant), since, until)
    if as_json:
        print_json([day._asdict() for day in days])
    elif as_csv:
        click.echo(_as_csv(days), nl=False)
    elif days:
        rows = [(name, day, *(f"{count:,}" for count in counts)) for name, day, *counts in days]
        say(*table(("TENANT", "DAY (UTC)", "DELIVERED", "BYTES", "ATTEMPTS"), rows))
        tenant_count = plural(len({day.tenant for day in days}), "tenant")
        say(f"In all, {sum(day.delivered for day in days):,} delivered for {tenant_count}.")
    else:
        say("No usage is recorded in this period.")


def _as_csv(days: Sequence[Usage]) -> bytes:
    """Return usage as a CSV file, written so that a spreadsheet reads tenants' names as text.

    An apostrophe is put in front of every name. It is not added selectively, because spreadsheets
    and their languages differ in what they take for a formula, a number or a date. Names are also
    quoted, which keeps each in one cell if the spreadsheet splits at semicolons. The file starts
    with a byte order mark, which Excel needs to read UTF-8.
    """
    from ..hub.tenants.records import Usage

    text = io.StringIO()
    csv.writer(text).writerow(Usage._fields)
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(
        day._replace(tenant=f"'{day.tenant}") for day in days
    )
    return text.getvalue().encode("utf-8-sig")
