"""The commands that send or dismiss many of a stored endpoint's events.

Each command imports the database code only when it runs.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from ..base.text import plural, printable, sentences
from .common import (
    TIME_HELP,
    app_argument,
    json_option,
    parse_time,
    print_json,
    project_hub,
    say,
    staff_service,
    yes_option,
)

if TYPE_CHECKING:
    from ..hub.records import Job
    from ..hub.tenants.service import TenantWebhooks

_since_option = click.option(
    "--since",
    callback=lambda *given: parse_time(*given) or datetime(1971, 1, 1),
    help=f"Only events since this time. {TIME_HELP} Default: all events that are still kept.",
)
_until_option = click.option(
    "--until", callback=parse_time, help="Only events until this time, written like --since."
)


@click.command()
@app_argument
@_since_option
@_until_option
@click.option(
    "--everything", is_flag=True, help="Also send the events that were already delivered."
)
@json_option
def recover(app_id: str, since: Any, until: Any, everything: bool, as_json: bool) -> None:
    """Send an endpoint the events that it missed.

    APP is the app id of an endpoint in the database. Published events that were not sent to it, or
    were set aside as dead letters, are queued again, oldest first. This command is unrelated to the
    periodic `recover` task.
    """
    _start(
        app_id,
        lambda service, stored_id: service.recover(stored_id, since, until, everything=everything),
        as_json,
    )


@click.command()
@app_argument
@_since_option
@_until_option
@json_option
def backfill(app_id: str, since: Any, until: Any, as_json: bool) -> None:
    """Send an endpoint past events that it was not subscribed to.

    APP is the app id of an endpoint in the database. Use this after adding an endpoint, or after
    changing its event types or filter. The tenant's stored events that match the endpoint now are
    queued, oldest first. Running the command again sends nothing twice.
    """
    _start(app_id, lambda service, stored_id: service.backfill(stored_id, since, until), as_json)


@click.command("dismiss-all")
@app_argument
@click.option("--waiting", is_flag=True, help="Also dismiss the events that wait to be sent.")
@yes_option
@json_option
def dismiss_all(app_id: str, waiting: bool, force: bool, as_json: bool) -> None:
    """Dismiss an endpoint's events that are set aside or not sent.

    APP is the app id of an endpoint in the database. Dismissed events stay in the history. You can
    still send them one by one, but no longer in bulk. The command asks for confirmation, unless you
    give --force.
    """
    from ..web.outcomes import describe_dismissible

    def start(service: TenantWebhooks, stored_id: str) -> Job:
        if not force:
            counts = describe_dismissible(service.health(stored_id), waiting=waiting)
            question = f"Dismiss the events of {service.endpoint(stored_id).label}? {counts}"
            click.confirm(printable(question), abort=True, err=True)
        return service.dismiss_all(stored_id, waiting)

    _start(app_id, start, as_json)


def _start(app_id: str, start: Callable[[TenantWebhooks, str], Job], as_json: bool) -> None:
    """Call `start` to start a job for the endpoint, and print how many events the job covers."""
    from ..web.outcomes import describe_hold

    with project_hub() as hub:
        service, stored_id = staff_service(hub, app_id)
        job = start(service, stored_id)
        if as_json:
            print_json({"app_id": stored_id, "events": job.total, "is_exact": job.is_exact})
            return
        count = plural(job.total, "event")
        if not job.is_exact:
            count = f"At least {count}" if job.total else "An unknown number of events"
        if job.kind == "dismiss":
            say(f"{count} will not be sent.")
        else:
            say(sentences(f"{count} will be sent.", describe_hold(service, stored_id)))
