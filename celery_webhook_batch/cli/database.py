"""The commands that look after the webhook tables: `migrate`, `encrypt` and `adopt`."""

import click

from ..base.text import plural, printable
from .common import json_option, print_json, project_hub, say, yes_option


@click.command()
@json_option
def encrypt(as_json: bool) -> None:
    """Encrypt the credentials of all stored endpoints.

    The first key in webhook_batch_encryption_keys is used. Run this after you set or rotate the
    keys.
    """
    from ..hub.endpoints.changes import encrypt_all

    with project_hub() as hub:
        count, problem = encrypt_all(hub)
    if as_json:
        print_json({"encrypted": count, "problem": problem})
    else:
        say(f"Encrypted the credentials of {plural(count, 'endpoint')}.")
    if problem:
        raise click.ClickException(problem)


@click.command()
def migrate() -> None:
    """Create or upgrade the webhook tables in the database.

    This is for SQLAlchemy applications that do not manage these tables with Alembic. With Django,
    run `manage.py migrate` instead.
    """
    with project_hub() as hub:
        if hub.migrate is None:
            raise click.ClickException("Django migrates these tables: run `manage.py migrate`.")
        for step in hub.migrate():
            say(step)
    say("The webhook tables are up to date.")


@click.command()
@click.option(
    "--disable-endpoints",
    is_flag=True,
    help="First disable every stored endpoint and remove its mail address. Use this in staging.",
)
@yes_option
def adopt(disable_endpoints: bool, force: bool) -> None:
    """Let a copy of the database send webhooks and mails.

    Workers treat a database as a copy if its address has changed and their Redis has no record of
    it. They send nothing from a copy until you run this command. In staging, add
    --disable-endpoints, or your real customers will get the copy's events.
    """
    from ..hub import adoption

    with project_hub() as hub:
        if disable_endpoints and not force and not hub.why_held():
            name = hub.store.identity()
            question = f"The database {name} is not known to be a copy. Disable all its endpoints?"
            click.confirm(printable(question), abort=True, err=True)
        disabled = adoption.adopt(hub, disable_endpoints=disable_endpoints)
    if disable_endpoints:
        say(f"Disabled {plural(disabled, 'endpoint')}, and removed all mail addresses.")
    say("The database is adopted. Its enabled endpoints get their events.")
