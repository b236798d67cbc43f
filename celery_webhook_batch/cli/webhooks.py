"""The `celery webhooks` command group, and its commands that inspect delivery."""

from __future__ import annotations

import sys
import time
from dataclasses import asdict
from itertools import islice
from typing import Any

import click

import celery_webhook_batch as package  # Its `operations` loads on first use.

from ..base.published import decode_to_show
from . import operator_actions
from .acting import add_actor_option
from .common import (
    app_argument,
    json_option,
    limit_option,
    one_line_errors,
    print_json,
    project_celery_app,
    row_limit,
    say,
)
from .contract import contract
from .database import adopt, encrypt, migrate
from .endpoints import endpoints
from .events import erase, events
from .jobs import backfill, dismiss_all, recover
from .listen import listen
from .monitoring import alert_rules, dashboard
from .portal import openapi, portal_link, revoke_links
from .tables import attempt_table, status_as_json, status_table, verdict_lines
from .tenant_erasure import erase_tenant
from .tenants import tenants, usage


class _Group(click.Group):
    """A command group that prints this package's errors as one line, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        with one_line_errors():
            return super().invoke(ctx)


@click.group(
    cls=_Group,
    commands=[
        *operator_actions.COMMANDS,
        listen,
        endpoints,
        tenants,
        usage,
        encrypt,
        migrate,
        adopt,
        alert_rules,
        dashboard,
        portal_link,
        revoke_links,
        openapi,
        contract,
        events,
        recover,
        backfill,
        dismiss_all,
        erase,
        erase_tenant,
    ],
)
def webhooks() -> None:
    """Inspect and control webhook delivery.

    If one endpoint gets no events, start with `status`. If nothing is sent at all, start with
    `doctor`. Wherever a command takes APP, that is the app id of an endpoint, as `status` lists it,
    and not a Celery app.
    """


@webhooks.command()
@click.argument("app_id", metavar="[APP]", required=False)
@click.option(
    "--failing",
    is_flag=True,
    help="Show only endpoints that fail, are paused or have dead letters.",
)
@click.option(
    "--tenant",
    help="Show all of this tenant's endpoints. With APP, that endpoint must be the tenant's.",
)
@click.option(
    "--redis-only",
    is_flag=True,
    help="Show only what Redis holds. Use this while the database is down.",
)
@click.option("--watch", is_flag=True, help="Refresh every two seconds.")
@limit_option(50)
@json_option
def status(
    app_id: str | None,
    failing: bool,
    tenant: str | None,
    redis_only: bool,
    watch: bool,
    limit: int | None,
    as_json: bool,
) -> None:
    """Say whether we are at fault, and show endpoints with trouble.

    The endpoints are those with waiting events or a problem, worst first.
    With APP, an endpoint's app id, show only that endpoint. EVENTS and OLDEST are the number and
    the age of the undelivered events. ATTEMPTS counts the failed attempts at the current batch,
    NEXT is the time until the next attempt, and DEAD counts the events in dead letters.
    """
    celery_app, operations = project_celery_app(), package.operations
    if tenant is not None and redis_only:
        raise click.UsageError("--tenant needs the database, so it cannot go with --redis-only.")
    if (
        app_id
        and tenant is not None
        and not operations.statuses([app_id], tenant=tenant, app=celery_app)
    ):
        raise click.ClickException(f"Tenant {tenant!r} has no endpoint {app_id!r}.")
    while True:
        if watch and not as_json:
            click.clear()
        if not (as_json or redis_only):
            say(*verdict_lines(operations.verdict(app=celery_app)), "")
        if app_id is None or redis_only:
            app_ids = [app_id] if app_id else None
            statuses = operations.statuses(
                app_ids, failing=failing, tenant=tenant, redis_only=redis_only, app=celery_app
            )
        else:
            found = operations.status(app_id, app=celery_app)
            statuses = [found] if found.failing or not failing else []
        shown = statuses[: row_limit(limit, 50, as_json)]
        if as_json:
            print_json(list(map(status_as_json, shown)))
        else:
            if failing:
                if_empty = "No endpoint is failing."
            elif tenant:
                if_empty = f"Tenant {tenant!r} has no endpoint."
            else:
                if_empty = "No endpoint has waiting events or trouble."
            say(*status_table(shown) if shown else [if_empty])
            if len(shown) < len(statuses):
                say(f"And {len(statuses) - len(shown):,} more; --limit 0 shows all.")
        if not watch:
            return
        try:
            time.sleep(2)
        except KeyboardInterrupt:
            return


@webhooks.command()
@app_argument
@limit_option(20)
@json_option
def log(app_id: str, limit: int | None, as_json: bool) -> None:
    """Show an endpoint's recent attempts, newest first.

    APP is the endpoint's app id. Up to 100 attempts of the last week are kept.
    """
    most = row_limit(limit, 20, as_json)
    attempts = package.operations.log(app_id, app=project_celery_app())[:most]
    if as_json:
        print_json(list(map(asdict, attempts)))
    else:
        say(*attempt_table(attempts) if attempts else ["No attempt in the last week."])


@webhooks.command()
@app_argument
@click.option(
    "--grep",
    default="",
    metavar="TEXT",
    help="Show only events whose JSON contains this text, ignoring case.",
)
@limit_option(100)
@json_option
def peek(app_id: str, grep: str, limit: int | None, as_json: bool) -> None:
    """Show an endpoint's dead letters and undelivered events.

    APP is the endpoint's app id. Each line says where the event is (dead, in doubt, batch, waiting
    or outbox), and gives its webhook id and its JSON. Nothing is changed.
    """
    events = package.operations.peek(app_id, grep=grep, app=project_celery_app())
    shown = list(islice(events, row_limit(limit, 100, as_json)))
    if as_json:
        print_json(
            [
                {"place": e.place, "webhook_id": e.webhook_id, "event": decode_to_show(e.json)}
                for e in shown
            ]
        )
        return
    for event in shown:
        text = event.json if len(event.json) <= 500 else event.json[:500] + "..."
        say(f"{event.place:<8} {event.webhook_id or '-':<36}  {text}")
    if not shown:
        say("No stored event matches." if grep else "No event is stored.")
    elif next(events, None):
        say("There are more; --limit 0 shows all.")


@webhooks.command()
@app_argument
@json_option
def ping(app_id: str, as_json: bool) -> None:
    """Send a test event to an endpoint, and show the answer.

    APP is the endpoint's app id. The signed request is sent from this machine, ahead of any waiting
    events, and is not retried. The exit status is 1 unless the endpoint accepts it.
    """
    attempt = package.operations.ping(app_id, app=project_celery_app())
    if as_json:
        print_json(asdict(attempt))
    else:
        say(*attempt_table([attempt]))
    sys.exit(0 if attempt.delivered else 1)


@webhooks.command()
@click.option(
    "--ed25519",
    is_flag=True,
    help="Print an ed25519 private key for the sender, and then its public key for the receiver.",
)
@click.option(
    "--for",
    "app_id",
    metavar="APP",
    help="With --ed25519, also print the endpoint id that the receiver needs for this app id.",
)
def secret(ed25519: bool, app_id: str | None) -> None:
    """Generate and print a new signing secret."""
    new_secret = package.generate_secret(ed25519=ed25519)
    say(*filter(None, [new_secret, package.public_key(new_secret)]))
    if ed25519 and app_id:
        say(package.endpoint_id(app_id))
    elif ed25519:
        click.echo("The receiver also needs its endpoint id, which --for APP prints.", err=True)


@webhooks.command()
@click.option(
    "--timeout",
    type=click.FloatRange(min=0),
    default=2,
    help="Seconds to wait for workers to answer. Default: 2.",
)
@json_option
def doctor(timeout: float, as_json: bool) -> None:
    """Check the settings, Redis, the database, beat and workers.

    Each finding is ok, a warning or a problem, and the last two come with a fix. A problem stops or
    endangers delivery now, and makes the exit status 1.
    """
    from ..operations.doctor import diagnose

    findings = list(diagnose(project_celery_app(), timeout))
    if as_json:
        print_json(list(map(asdict, findings)))
    else:
        for finding in findings:
            say(f"{finding.level:<8} {finding.check:<12} {finding.message}")
            if finding.fix:
                say(f"{'':<21} Fix: {finding.fix}")
    sys.exit(1 if any(finding.level == "problem" for finding in findings) else 0)


add_actor_option(webhooks)
