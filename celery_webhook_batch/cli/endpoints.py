"""The commands about stored endpoints, for staff. Each loads the hub only when it runs."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..base.text import plural, printable
from .common import (
    app_argument,
    duration,
    json_option,
    limit_option,
    most_rows,
    print_json,
    project_celery_app,
    project_hub,
    say,
    staff_service,
    yes_option,
)
from .tables import table

if TYPE_CHECKING:
    from ..hub.core import DatabaseHub
    from ..hub.endpoints.record import EndpointRecord

#: Their values are typed as JSON. Every other field takes text as it is.
_OBJECTS = ("headers", "oauth2")
_INTERNAL = (
    *("id", "creation_digest", "host", "is_told_failing", "told_at", "set_aside_mailed_at"),
    *("challenges", "silent_since"),
)

_fields_argument = click.argument("fields", nargs=-1, metavar="[FIELD=VALUE]...")
_reveal_option = click.option(
    "--reveal", is_flag=True, help="Print the URL and the credentials too."
)


def _fields(pairs: tuple[str, ...]) -> dict[str, Any]:
    """No error quotes a value, which may be a secret."""
    fields: dict[str, Any] = {}
    for position, pair in enumerate(pairs, 1):
        key, equals, value = pair.partition("=")
        name = key.strip().lower().replace("-", "_")
        if not (equals and name.isidentifier()):
            raise click.UsageError(f"Field {position} must be written as FIELD=VALUE.")
        if name in fields:
            raise click.UsageError(f"{name} is given twice. A list takes commas.")
        try:
            if value.startswith("@"):
                value = Path(os.path.expanduser(value[1:])).read_text("utf-8-sig").rstrip("\r\n")
            fields[name] = json.loads(value or "null") if name in _OBJECTS else value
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


def _described(hub: DatabaseHub, found: list[EndpointRecord], reveal: bool) -> list[dict[str, Any]]:
    from ..hub.endpoints.changes import require_readable
    from ..hub.endpoints.encryption import UNREADABLE
    from ..hub.endpoints.record import CREDENTIALS, FIELDS
    from ..hub.status import health

    hidden = (*_INTERNAL, *(() if reveal else CREDENTIALS))
    return [
        {name: getattr(one, name) for name in FIELDS if name not in hidden}
        | {"origin": one.origin, "format": one.format_name, "state": its.state, "why": its.why}
        | {"waiting": its.waiting, "set_aside": its.set_aside, "not_sent": its.not_sent}
        | ({"state": "unknown", "why": f"Here, {UNREADABLE}."} if one.is_unreadable else {})
        | ({"public_key": require_readable(one).public_key} if reveal else {})
        for one, its in zip(found, health.of(hub, found, staff=True), strict=True)
    ]


def _show(hub: DatabaseHub, endpoint: EndpointRecord, reveal: bool, as_json: bool) -> None:
    [described] = _described(hub, [endpoint], reveal)
    if as_json:
        print_json(described)
        return
    for name, value in described.items():
        if value is None and name in ("waiting", "set_aside", "not_sent"):
            value = "unknown"
        if isinstance(value, dict | list):
            value = json.dumps(value, ensure_ascii=False) if value else None
        if value not in (None, ""):
            say(f"{name:<17} {value}")


@click.group()
def endpoints() -> None:
    """List, add, change and remove customers' endpoints."""


@endpoints.command("list")
@click.option("--tenant", help="Only this tenant's.")
@limit_option(50)
@json_option
def list_(tenant: str | None, limit: int | None, as_json: bool) -> None:
    """Stored endpoints, oldest first."""
    with project_hub() as hub:
        store = hub.store
        found = (
            store.endpoints(store.app_ids("all"))
            if tenant is None
            else store.endpoints_of(printable(tenant))
        )
        found.sort(key=lambda one: one.id or 0)
        shown = _described(hub, found[: most_rows(limit, 50, as_json)], reveal=False)
    if as_json:
        print_json(shown)
        return
    header = ("APP", "TENANT", "ADDRESS", "STATE", "FORMAT", "TYPES", "DESCRIPTION")
    rows = [
        (
            one["app_id"],
            "(all)" if one["all_tenants"] else one["tenant"],
            *(one[name] for name in ("origin", "state", "format")),
            ", ".join(one["event_types"]) or "all",
            one["description"],
        )
        for one in shown
    ]
    say(*table(header, rows) if rows else ["There is no such endpoint."])
    if len(shown) < len(found):
        say(f"And {len(found) - len(shown):,} more; --limit 0 shows all.")


@endpoints.command()
@app_argument
@_reveal_option
@json_option
def show(app_id: str, reveal: bool, as_json: bool) -> None:
    """One endpoint's fields and health."""
    with project_hub() as hub:
        service, name = staff_service(hub, app_id)
        _show(hub, service.endpoint(name), reveal, as_json)


@endpoints.command()
@click.argument("tenant")
@click.argument("url", metavar="URL|poll")
@_fields_argument
@_reveal_option
@json_option
def add(tenant: str, url: str, fields: tuple[str, ...], reveal: bool, as_json: bool) -> None:
    """Add an endpoint. A VALUE of @PATH is read from that file."""
    from ..hub.tenants.service import TenantWebhooks

    given = {"kind": "poll"} if url.strip().lower() == "poll" else {"url": url}
    with project_hub() as hub:
        endpoint = TenantWebhooks(tenant, staff=True, hub=hub).create(**_fields(fields) | given)
        _show(hub, endpoint, reveal, as_json)
    if not (reveal or as_json):
        say(f"`endpoints show {endpoint.app_id} --reveal` prints its secret.")


@endpoints.command()
@app_argument
@_fields_argument
@click.option("--waive-verification", is_flag=True, help="Vouch for its URL.")
@click.option("--rotate-secret", is_flag=True, help="Make a new secret.")
@click.option(
    "--grace",
    default="1d",
    callback=duration,
    help="How long the old one is used too; 0 after a leak. Default: 1d.",
)
@_reveal_option
@json_option
def change(
    app_id: str,
    fields: tuple[str, ...],
    waive_verification: bool,
    rotate_secret: bool,
    grace: Any,
    reveal: bool,
    as_json: bool,
) -> None:
    """Change these fields. An empty VALUE clears one, and @PATH is read from that file."""
    if not (fields or rotate_secret or waive_verification):
        raise click.UsageError("Say what to change, as in description=Accounting.")
    with project_hub() as hub:
        service, name = staff_service(hub, app_id)
        with hub.store.atomic():
            if waive_verification:
                service.waive_verification(name)
            if rotate_secret:
                service.rotate_secret(name, grace)
            endpoint = service.update(name, **_fields(fields))
        _show(hub, endpoint, reveal, as_json)


@endpoints.command()
@app_argument
@yes_option
@json_option
def remove(app_id: str, force: bool, as_json: bool) -> None:
    """Delete an endpoint, with its waiting events and its history."""
    with project_hub() as hub:
        service, name = staff_service(hub, app_id)
        if not force:
            endpoint, backlog = service.endpoint(name), service.health(name).backlog
            question = f"Delete {endpoint.label} of {endpoint.tenant}, with {backlog}?"
            click.confirm(f"{printable(question)} There is no undo.", abort=True, err=True)
        service.delete(name)
    print_json({"removed": name}) if as_json else say(f"Removed {name}.")


@click.command()
@json_option
def encrypt(as_json: bool) -> None:
    """Encrypt every endpoint's credentials with the first key."""
    from ..hub.endpoints.changes import encrypt_all

    with project_hub() as hub:
        done, problem = encrypt_all(hub)
    if as_json:
        print_json({"encrypted": done, "problem": problem})
    else:
        say(f"Encrypted the credentials of {plural(done, 'endpoint')}.")
    if problem:
        raise click.ClickException(problem)


@click.command()
def migrate() -> None:
    """Create or upgrade the webhook tables, for SQLAlchemy without Alembic revisions."""
    with project_hub() as hub:
        if hub.migrate is None:
            raise click.ClickException("Django migrates these tables: run `manage.py migrate`.")
        for step in hub.migrate():
            say(step)
    say("The webhook tables are up to date.")


@click.command("portal-link")
@click.argument("tenant")
@click.option(
    "--expires", default="1h", callback=duration, help="Seconds, or as in 2d. Default: 1h."
)
@click.option("--read-only", is_flag=True, help="It shows no secret, and can change nothing.")
@click.option("--language", help="Such as de. Default: the framework's, or else the browser's.")
@json_option
def portal_link(
    tenant: str, expires: Any, read_only: bool, language: str | None, as_json: bool
) -> None:
    """Print a link that lets whoever has it into a tenant's portal."""
    from ..hub.tenants.links import Grant

    with project_hub() as hub:
        link = hub.link(Grant.of(tenant, expires, read_only, language))
    print_json({"link": link}) if as_json else say(link)


@click.command("revoke-links")
@click.argument("tenant")
@json_option
def revoke_links(tenant: str, as_json: bool) -> None:
    """Withdraw all links to a tenant's portal so far, and end the visits that they began."""
    from ..hub.tenants.service import TenantWebhooks

    with project_hub() as hub:
        TenantWebhooks(tenant, staff=True, hub=hub).revoke_links()
    print_json({"revoked": tenant}) if as_json else say("Its links no longer work.")


@click.command()
@click.option("--server", help="The API's address. Default: the setting api_url.")
def openapi(server: str | None) -> None:
    """Print the OpenAPI document of the customers' API, and of the events that are sent."""
    from ..runtime.core import runtime_for
    from ..web.api.openapi import document

    settings = runtime_for(project_celery_app()).settings
    print_json(document(settings, server or settings.api_url or "/"))
