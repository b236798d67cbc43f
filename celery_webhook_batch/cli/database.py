"""The commands that look after the webhook tables: `migrate` and `encrypt`."""

import click

from ..base.text import plural
from .common import json_option, print_json, project_hub, say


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
