"""What the commands share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

import click
from celery import Celery

from ..base.text import printable
from ..errors import WebhookBatchError

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def project_celery_app() -> Celery:
    """The Celery app given with -A. Commands run before its `imports` are loaded, so load them."""
    celery_app = click.get_current_context().find_root().obj.app
    celery_app.loader.import_default_modules()
    return celery_app


@contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
    except WebhookBatchError as error:
        raise click.ClickException(printable(str(error))) from None


def say(*lines: str, err: bool = False) -> None:
    click.echo("\n".join(map(printable, lines)), err=err)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, default=lambda item: item.isoformat()))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
