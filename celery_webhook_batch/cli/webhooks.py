"""`celery webhooks`: a thin layer over `operations`."""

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
from .common import (
    app_argument,
    json_option,
    limit_option,
    most_rows,
    one_line_errors,
    print_json,
    project_celery_app,
    say,
    yes_option,
)
from .endpoints import encrypt, endpoints, migrate, openapi, portal_link, revoke_links
from .events import erase, events, recover
from .listen import listen
from .tables import attempt_table, status_table

if TYPE_CHECKING:
    from ..operations import Change


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with one_line_errors():
            return super().invoke(ctx)


@click.group(
    cls=_Group,
    commands=[
        listen,
        endpoints,
        encrypt,
        migrate,
        portal_link,
        revoke_links,
        openapi,
        events,
        recover,
        erase,
    ],
)
def webhooks() -> None:
    """See and steer webhook delivery."""


@webhooks.command()
@click.argument("app_id", metavar="[APP]", required=False)
@click.option(
    "--failing", is_flag=True, help="Only apps that fail, are paused or have dead letters."
)
@click.option("--tenant", help="All of this tenant's endpoints.")
@click.option("--redis-only", is_flag=True, help="Leave out what the database holds.")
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
    """Apps with work or trouble, worst first."""
    celery_app, operations = project_celery_app(), package.operations
    if tenant and redis_only:
        raise click.UsageError("Only the database knows a tenant's endpoints.")
    while True:
        if app_id is None or redis_only:
            found = operations.statuses(
                [app_id] if app_id else None,
                failing=failing,
                tenant=tenant,
                redis_only=redis_only,
                app=celery_app,
            )
        else:
            found = [
                one
                for one in [operations.status(app_id, app=celery_app)]
                if one.failing or not failing
            ]
        shown = found[: most_rows(limit, 50, as_json)]
        if as_json:
            print_json(list(map(vars, shown)))
        else:
            if watch:
                click.clear()
            nothing = "No app is failing." if failing else "No app has work or trouble."
            if tenant and not failing:
                nothing = f"Tenant {tenant!r} has no endpoint."
            say(*status_table(shown) if shown else [nothing])
            if len(shown) < len(found):
                say(f"And {len(found) - len(shown):,} more; --limit 0 shows all.")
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
    """Recent attempts, newest first."""
    attempts = package.operations.log(app_id, app=project_celery_app())[
        : most_rows(limit, 20, as_json)
    ]
    if as_json:
        print_json(list(map(asdict, attempts)))
    else:
        say(*attempt_table(attempts) if attempts else ["No attempt in the last week."])


@webhooks.command()
@app_argument
@click.option("--grep", default="", metavar="TEXT", help="Only events whose JSON holds this text.")
@limit_option(100)
@json_option
def peek(app_id: str, grep: str, limit: int | None, as_json: bool) -> None:
    """Dead letters, the batch at the head, and waiting events."""
    events = package.operations.peek(app_id, grep=grep, app=project_celery_app())
    shown = list(islice(events, most_rows(limit, 100, as_json)))
    if as_json:
        print_json(
            [
                {"place": e.place, "webhook_id": e.webhook_id, "event": decode_to_show(e.json)}
                for e in shown
            ]
        )
        return
    for one in shown:
        text = one.json if len(one.json) <= 500 else one.json[:500] + "..."
        say(f"{one.place:<8} {one.webhook_id or '-':<36}  {text}")
    if not shown:
        say("No stored event matches." if grep else "No event is stored.")
    elif next(events, None):
        say("There are more; --limit 0 shows all.")


def _report(change: Change, message: str) -> None:
    if change.deferred:
        message = f"An attempt is in flight. If it fails: {message[0].lower()}{message[1:]}"
    say(message)
    if change.paused:
        say("The app is paused, so nothing is sent until `resume`.")


@webhooks.command()
@app_argument
def pause(app_id: str) -> None:
    """Stop sending. Events still arrive, and wait."""
    package.operations.pause(app_id, app=project_celery_app())
    say(f"Paused {app_id!r}.")


@webhooks.command()
@app_argument
def resume(app_id: str) -> None:
    """End a pause, and send at once."""
    _report(package.operations.resume(app_id, app=project_celery_app()), f"Resumed {app_id!r}.")


@webhooks.command()
@app_argument
def retry(app_id: str) -> None:
    """Send now, without waiting for the backoff."""
    _report(package.operations.retry(app_id, app=project_celery_app()), f"Retrying {app_id!r} now.")


@webhooks.command()
@app_argument
def split(app_id: str) -> None:
    """Send the stuck batch's events one to a request."""
    change = package.operations.split(app_id, app=project_celery_app())
    _report(change, f"Batch {change.webhook_id} goes again as {plural(change.events, 'request')}.")
    if change.maybe_accepted:
        say("An earlier attempt may have been accepted. If so, these events arrive twice.")


@webhooks.command()
@app_argument
def skip(app_id: str) -> None:
    """Make the stuck batch a dead letter, and send the next."""
    change = package.operations.skip(app_id, app=project_celery_app())
    _report(
        change, f"Batch {change.webhook_id} ({plural(change.events, 'event')}) is a dead letter."
    )


@webhooks.command()
@app_argument
@click.option("--in-doubt", is_flag=True, help="Send the events that are in doubt instead.")
def replay(app_id: str, in_doubt: bool) -> None:
    """Send dead letters again, with their ids and bodies."""
    send = package.operations.replay_in_doubt if in_doubt else package.operations.replay
    change = send(app_id, app=project_celery_app())
    _report(change, f"Replaying {plural(change.events, 'event')}.")


@webhooks.command()
@app_argument
@yes_option
@click.option("--in-doubt", is_flag=True, help="Erase only the events that are in doubt.")
def purge(app_id: str, force: bool, in_doubt: bool) -> None:
    """Erase all that is stored for the app."""
    celery_app, operations = project_celery_app(), package.operations
    if not force:
        before = operations.status(app_id, app=celery_app)
        stored = f"{plural(before.events, 'event')} and {plural(before.dead_events, 'dead event')}"
        what = f"all of {app_id!r}, with its {stored}"
        if in_doubt:
            what = f"the {plural(before.in_doubt, 'event')} of {app_id!r} in doubt"
        click.confirm(f"Erase {what}? There is no undo.", abort=True)
    erase = operations.purge_in_doubt if in_doubt else operations.purge
    say(f"Erased {plural(erase(app_id, app=celery_app).events, 'event')}.")


@webhooks.command()
@app_argument
@json_option
def ping(app_id: str, as_json: bool) -> None:
    """Send one signed test event now, and show the answer."""
    attempt = package.operations.ping(app_id, app=project_celery_app())
    if as_json:
        print_json(asdict(attempt))
    else:
        say(*attempt_table([attempt]))
    sys.exit(0 if attempt.delivered else 1)


@webhooks.command()
@click.option("--ed25519", is_flag=True, help="Print a private key, and then its public key.")
@click.option("--for", "app_id", metavar="APP", help="With --ed25519, print its endpoint id too.")
def secret(ed25519: bool, app_id: str | None) -> None:
    """Make a signing secret."""
    made = package.generate_secret(ed25519=ed25519)
    say(*filter(None, [made, package.public_key(made)]))
    if ed25519 and app_id:
        say(package.endpoint_id(app_id))
    elif ed25519:
        click.echo("The receiver also needs its endpoint id, which --for APP prints.", err=True)


@webhooks.command()
@click.option(
    "--timeout", type=click.FloatRange(min=0), default=2, help="Seconds to wait for workers."
)
@json_option
def doctor(timeout: float, as_json: bool) -> None:
    """Check settings, Redis, workers and recovery."""
    from ..operations.doctor import diagnose

    findings = list(diagnose(project_celery_app(), timeout))
    if as_json:
        print_json(list(map(asdict, findings)))
    else:
        for one in findings:
            say(f"{one.level:<8} {one.check:<12} {one.message}")
            if one.fix:
                say(f"{'':<21} Fix: {one.fix}")
    sys.exit(1 if any(one.level == "problem" for one in findings) else 0)
