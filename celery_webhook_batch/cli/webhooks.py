"""The `celery webhooks` command group, and its commands that wrap the `operations` functions."""

from __future__ import annotations

import sys
import time
from dataclasses import asdict
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

import celery_webhook_batch as package  # Its `operations` loads on first use.

from ..base.published import decode_to_show
from ..base.text import plural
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
    yes_option,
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

if TYPE_CHECKING:
    from ..operations import Change


class _Group(click.Group):
    """A command group that prints this package's errors as one line, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        with one_line_errors():
            return super().invoke(ctx)


@click.group(
    cls=_Group,
    commands=[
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
            statuses = operations.statuses(
                [app_id] if app_id else None,
                failing=failing,
                tenant=tenant,
                redis_only=redis_only,
                app=celery_app,
            )
        else:
            statuses = [
                endpoint_status
                for endpoint_status in [operations.status(app_id, app=celery_app)]
                if endpoint_status.failing or not failing
            ]
        shown = statuses[: row_limit(limit, 50, as_json)]
        if as_json:
            print_json(list(map(status_as_json, shown)))
        else:
            if_empty = (
                "No endpoint is failing."
                if failing
                else "No endpoint has waiting events or trouble."
            )
            if tenant and not failing:
                if_empty = f"Tenant {tenant!r} has no endpoint."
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
    attempts = package.operations.log(app_id, app=project_celery_app())[
        : row_limit(limit, 20, as_json)
    ]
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


def _print_change(change: Change, message: str) -> None:
    """Print an action's `message`, and say if the action is deferred or the endpoint is paused."""
    if change.deferred:
        message = f"An attempt is in flight. If it fails: {message[0].lower()}{message[1:]}"
    say(message)
    if change.paused:
        say("The endpoint is paused, so nothing is sent until `resume`.")


@webhooks.command()
@app_argument
def pause(app_id: str) -> None:
    """Stop sending to an endpoint.

    APP is the endpoint's app id. New events are still accepted, and wait until `resume`.
    """
    package.operations.pause(app_id, app=project_celery_app())
    say(f"Paused {app_id!r}.")


@webhooks.command()
@app_argument
def resume(app_id: str) -> None:
    """End an endpoint's pause, and send its events at once.

    APP is the endpoint's app id.
    """
    _print_change(
        package.operations.resume(app_id, app=project_celery_app()), f"Resumed {app_id!r}."
    )


@webhooks.command()
@app_argument
def retry(app_id: str) -> None:
    """Retry an endpoint now, without waiting for the backoff.

    APP is the endpoint's app id. If the endpoint is paused, use `resume` instead.
    """
    _print_change(
        package.operations.retry(app_id, app=project_celery_app()), f"Retrying {app_id!r} now."
    )


@webhooks.command()
@app_argument
def split(app_id: str) -> None:
    """Send each event of a failing batch in its own request.

    APP is the endpoint's app id. Use this to find the one event that breaks the receiver, and then
    `skip` that event. The new requests have new webhook ids.
    """
    change = package.operations.split(app_id, app=project_celery_app())
    _print_change(
        change, f"Batch {change.webhook_id} is sent again as {plural(change.events, 'request')}."
    )
    if change.maybe_accepted:
        say("An earlier attempt may have been accepted. If so, these events arrive twice.")


@webhooks.command()
@app_argument
def skip(app_id: str) -> None:
    """Make a failing batch a dead letter, and send the next.

    APP is the endpoint's app id. The batch's events are kept: `peek` shows them, and `replay` sends
    them again.
    """
    change = package.operations.skip(app_id, app=project_celery_app())
    _print_change(
        change, f"Batch {change.webhook_id} ({plural(change.events, 'event')}) is a dead letter."
    )


@webhooks.command()
@app_argument
@click.option(
    "--in-doubt",
    is_flag=True,
    help="Instead, send the events in doubt: those whose database transaction may or may not "
    "have committed. First check that it did.",
)
def replay(app_id: str, in_doubt: bool) -> None:
    """Send an endpoint's dead letters again.

    APP is the endpoint's app id. Dead letters are batches that were skipped or set aside. They are
    sent with their original webhook ids and bodies.
    """
    send = package.operations.replay_in_doubt if in_doubt else package.operations.replay
    change = send(app_id, app=project_celery_app())
    _print_change(change, f"Replaying {plural(change.events, 'event')}.")


@webhooks.command()
@app_argument
@yes_option
@click.option(
    "--in-doubt",
    is_flag=True,
    help="Erase only the events in doubt: those whose database transaction may or may not have "
    "committed. First check that it did not.",
)
def purge(app_id: str, force: bool, in_doubt: bool) -> None:
    """Erase an endpoint's waiting events and dead letters.

    APP is the endpoint's app id. All that is stored for the endpoint is erased, but the endpoint
    itself stays. The command asks first, unless you give --force. There is no undo.
    """
    celery_app, operations = project_celery_app(), package.operations
    if not force:
        before = operations.status(app_id, app=celery_app)
        stored = f"{plural(before.events, 'event')} and {plural(before.dead_events, 'dead event')}"
        what = f"all of {app_id!r}, with {'its' if before.is_exact else 'at least'} {stored}"
        if in_doubt:
            what = f"the {plural(before.in_doubt, 'event')} of {app_id!r} in doubt"
        click.confirm(f"Erase {what}? There is no undo.", abort=True)
    erase = operations.purge_in_doubt if in_doubt else operations.purge
    say(f"Erased {plural(erase(app_id, app=celery_app).events, 'event')}.")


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
