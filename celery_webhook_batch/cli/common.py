"""Options and helpers that the commands share."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click
from celery import Celery

from ..base.text import printable
from ..errors import WebhookBatchError

if TYPE_CHECKING:
    from ..hub.core import DatabaseHub
    from ..hub.tenants.service import TenantWebhooks

F = TypeVar("F", bound=Callable[..., Any])

TIME_HELP = "Give it in UTC, as in 2026-12-31T09:30, or as an age, as in 90m, 12h or 2d."

app_argument = click.argument("app_id", metavar="APP")
yes_option = click.option(
    "-f", "--force", "--yes", is_flag=True, help="Do not ask for confirmation."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def project_celery_app() -> Celery:
    """Return the Celery app that was given with -A, after loading the modules in its `imports`.

    Celery runs a command without loading those modules.
    """
    celery_app = click.get_current_context().find_root().obj.app
    celery_app.loader.import_default_modules()
    return celery_app


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Turn this package's errors into click errors, which print one line and no traceback."""
    try:
        yield
    except WebhookBatchError as error:
        raise click.ClickException(printable(str(error))) from None


def say(*lines: str, err: bool = False) -> None:
    """Print lines with their control characters escaped, so that none can drive the terminal."""
    click.echo("\n".join(map(printable, lines)), err=err)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, default=lambda item: item.isoformat()))


def limit_option(default: int) -> Callable[[F], F]:
    """Return the `--limit` option, with `default` in its help text. `row_limit` applies it."""
    text = f"The most rows to show; 0 for all. Default: {default}, or all with --json."
    return click.option("-n", "--limit", type=click.IntRange(min=0), help=text)


def row_limit(limit: int | None, default: int, as_json: bool) -> int | None:
    """Return how many rows to show, or `None` for all, given the value of `--limit`.

    0 means all. Without the option, a table has `default` rows and JSON has all.
    """
    return (None if as_json else default) if limit is None else limit or None


@contextmanager
def project_hub() -> Iterator["DatabaseHub"]:
    """Yield the hub, which keeps stored endpoints and published events in the database.

    Raises a click error if the application has no such database.
    """
    from ..runtime.core import runtime_for

    if (hub := cast("DatabaseHub | None", runtime_for(project_celery_app()).hub)) is None:
        raise click.ClickException(
            "This project stores no endpoints. Install the Django app, or set "
            "webhook_batch_database for SQLAlchemy."
        )
    with hub.translating_errors():
        yield hub


def staff_service(hub: "DatabaseHub", app_id: str) -> tuple["TenantWebhooks", str]:
    """Look up a stored endpoint by an app id as the user typed it, or raise a click error.

    Return (its tenant's `TenantWebhooks` with staff rights, the app id as it is stored).
    """
    from ..hub.tenants.service import TenantWebhooks

    for endpoint in hub.store.endpoints([printable(app_id.strip().lower())]):
        return TenantWebhooks(endpoint.tenant, staff=True, hub=hub), endpoint.app_id
    raise click.ClickException(printable(f"There is no endpoint {app_id!r}. See `endpoints list`."))


def duration(context: object, option: object, typed: str | None) -> timedelta | str | None:
    """Convert an option such as "90m" or "2d" to a `timedelta`, as a click callback.

    Any other value is returned unchanged.
    """
    if match := re.fullmatch(r"(\d{1,4}) ?([smhd])", (typed or "").strip().lower()):
        return timedelta(seconds=int(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[match[2]])
    return typed


def parse_time(context: object, option: object, typed: str | None) -> Any:
    """Convert an option such as "2d" to the time that long ago, as a click callback.

    Any other value is returned unchanged, to be parsed later as a date and time.
    """
    ago = duration(context, option, typed)
    return datetime.now(timezone.utc) - ago if isinstance(ago, timedelta) else typed


def format_utc(moment: datetime) -> str:
    return f"{moment.astimezone(timezone.utc):%Y-%m-%d %H:%M:%S}"
