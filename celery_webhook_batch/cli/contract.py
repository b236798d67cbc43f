"""The command `celery webhooks contract`."""

import sys
from pathlib import Path

import click

from ..base.text import name_list, plural, printable
from ..errors import WebhookBatchError
from .common import project_celery_app, say


class _CannotCheck(click.ClickException):
    """An error for an unusable contract file or unusable settings.

    The command then exits with status 2, because status 1 means a breaking change.
    """

    exit_code = 2

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


@click.command()
@click.option(
    "--check",
    "path",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="List the changes since FILE that could break a receiver.",
)
def contract(path: Path | None) -> None:
    """Print the schemas of the event types, or check them against a file.

    Commit the output, and run the command with --check in CI. The exit status is then 1 if a change
    could break a receiver or cannot be judged, and 2 if the file or the settings are unusable.
    The command needs neither Redis nor a database.
    """
    from ..config.contract import document
    from ..config.loading import load_settings
    from ..runtime import conf

    try:
        catalogue = load_settings(conf.read(project_celery_app())).catalogue
    except WebhookBatchError as error:
        raise _CannotCheck(str(error)) from None
    no_catalogue = _CannotCheck(
        "This project has no catalogue. Set webhook_batch_event_types, or list the modules that "
        "call watch in the Celery app's `imports`."
    )
    current = document.contract_of(catalogue)
    if path is None:
        if not catalogue:
            raise no_catalogue
        click.echo(document.render(current))
        return

    try:
        recorded = document.parse(path.read_bytes())
    except OSError as error:
        raise _CannotCheck(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise _CannotCheck(
            f"{path} {error}. It must hold the output of `celery webhooks contract`."
        ) from None
    if not (catalogue or recorded.watches):  # Removing the last watch is a breaking change.
        raise no_catalogue
    if findings := document.check(recorded, current):
        say(*map(str, findings), "")
        if recorded.watches - current.watches:
            say("A watch counts only if the Celery app imports its module, as through `imports`.")
        say(
            f"{plural(len(findings), 'change')} since {path} could break a receiver.",
            "To accept a change, write the file again with `celery webhooks contract`.",
        )
        sys.exit(1)
    say(f"No change since {path} could break a receiver.")
    if unchecked := sorted(name for name, schema in current.schemas.items() if schema is None):
        say(f"These types have no schema, so only their names are checked: {name_list(unchecked)}.")
    if document.render(recorded) != document.render(current):
        say("The file is out of date. Write it again, so that additions are protected too.")
