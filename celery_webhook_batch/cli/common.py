"""What the commands share."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click
from celery import Celery

from ..base.text import printable
from ..errors import WebhookBatchError

if TYPE_CHECKING:
    from ..hub.core import DatabaseHub
    from ..hub.tenants.service import TenantWebhooks

F = TypeVar("F", bound=Callable[..., Any])

app_argument = click.argument("app_id", metavar="APP")
yes_option = click.option(
    "-f", "--force", "--yes", is_flag=True, help="Do not ask for confirmation."
)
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


def limit_option(default: int) -> Callable[[F], F]:
    text = f"The most rows to show; 0 for all. Default: {default}, or all with --json."
    return click.option("-n", "--limit", type=click.IntRange(min=0), help=text)


def most_rows(limit: int | None, default: int, as_json: bool) -> int | None:
    return (None if as_json else default) if limit is None else limit or None


@contextmanager
def project_hub() -> Iterator["DatabaseHub"]:
    from ..runtime.core import runtime_for

    if (hub := cast("DatabaseHub | None", runtime_for(project_celery_app()).hub)) is None:
        raise click.ClickException(
            "This project stores no endpoints. Install the Django app, or set "
            "webhook_batch_database for SQLAlchemy."
        )
    with hub.translating_errors():
        yield hub


def staff_service(hub: "DatabaseHub", app_id: str) -> tuple["TenantWebhooks", str]:
    """For the tenant of a stored endpoint; and its app id as that is stored."""
    from ..hub.tenants.service import TenantWebhooks

    for endpoint in hub.store.endpoints([printable(app_id.strip().lower())]):
        return TenantWebhooks(endpoint.tenant, staff=True, hub=hub), endpoint.app_id
    raise click.ClickException(printable(f"There is no endpoint {app_id!r}. See `endpoints list`."))


def duration(context: object, option: object, typed: str | None) -> timedelta | str | None:
    """An option's callback. Text that is not as in 90m or 2d passes as it is."""
    if found := re.fullmatch(r"(\d{1,4}) ?([smhd])", (typed or "").strip().lower()):
        return timedelta(seconds=int(found[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[found[2]])
    return typed
