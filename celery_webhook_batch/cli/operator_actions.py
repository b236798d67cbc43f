"""The commands with which an operator steers one endpoint's deliveries, such as `pause`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

import celery_webhook_batch as package  # Its `operations` loads on first use.

from ..base.text import plural
from .common import app_argument, project_celery_app, say, yes_option

if TYPE_CHECKING:
    from ..operations import Change


def _print_change(change: Change, message: str) -> None:
    """Print an action's `message`, and say if the action is deferred or the endpoint is paused."""
    if change.deferred:
        message = f"An attempt is in flight. If it fails: {message[0].lower()}{message[1:]}"
    say(message)
    if change.paused:
        say("The endpoint is paused, so nothing is sent until `resume`.")


@click.command()
@app_argument
def pause(app_id: str) -> None:
    """Stop sending to an endpoint.

    APP is the endpoint's app id. New events are still accepted, and wait until `resume`.
    """
    package.operations.pause(app_id, app=project_celery_app())
    say(f"Paused {app_id!r}.")


@click.command()
@app_argument
def resume(app_id: str) -> None:
    """End an endpoint's pause, and send its events at once.

    APP is the endpoint's app id.
    """
    change = package.operations.resume(app_id, app=project_celery_app())
    _print_change(change, f"Resumed {app_id!r}.")


@click.command()
@app_argument
def retry(app_id: str) -> None:
    """Retry an endpoint now, without waiting for the backoff.

    APP is the endpoint's app id. If the endpoint is paused, use `resume` instead.
    """
    change = package.operations.retry(app_id, app=project_celery_app())
    _print_change(change, f"Retrying {app_id!r} now.")


@click.command()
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


@click.command()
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


@click.command()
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


@click.command()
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


COMMANDS = (pause, resume, retry, split, skip, replay, purge)
