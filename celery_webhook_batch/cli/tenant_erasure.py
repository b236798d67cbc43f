"""The command that erases a tenant. It imports the database code only when it runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from ..base.text import printable
from .common import json_option, print_json, project_hub, say, yes_option

if TYPE_CHECKING:
    from ..hub.context import HubContext


@click.command("erase-tenant")
@click.argument("tenant")
@click.option("--status", is_flag=True, help="Only show how far the tenant's erasure has got.")
@yes_option
@json_option
def erase_tenant(tenant: str, status: bool, force: bool, as_json: bool) -> None:
    """Erase a tenant with all that is stored for it.

    This erases the tenant's endpoints, events, history, audit log, usage and plan, and withdraws
    its portal links. The command starts the erasure, and workers finish it. Unless you give
    --force, the command first shows what the tenant has and asks for confirmation. There is no
    undo.
    """
    from ..hub.endpoints.validation import tenant_argument
    from ..hub.erasure import tenant_erasure

    name = tenant_argument(tenant)
    with project_hub() as hub:
        erasure = tenant_erasure.progress(hub, name)
        is_known = bool(erasure) or hub.store.has_rows_of(name)
        if not status:
            if not force:
                click.confirm(printable(_question(hub, name, is_known)), abort=True, err=True)
            erasure = tenant_erasure.erase_tenant(hub, name)
    if as_json:
        fields = vars(erasure) | {"is_exact": erasure.remaining.is_exact} if erasure else {}
        fields.pop("hub", None)
        is_running = bool(erasure and not erasure.is_finished)
        print_json({"tenant": name, "is_known": is_known, "is_running": is_running, **fields})
    elif not erasure:
        stored = "Data is stored" if is_known else "Nothing is stored"
        say(f"No erasure of the tenant {name!r} is running. {stored} under that name.")
    elif not is_known:
        say(f"Nothing was stored for the tenant {name!r}. Its portal links are withdrawn.")
    else:
        hint = "To see the progress, run this command with --status."
        say(*erasure.describe(), *[hint] * (not erasure.is_finished))


def _question(hub: HubContext, tenant: str, is_known: bool) -> str:
    from ..hub.erasure.tenant_erasure import describe_stakes

    if not is_known:
        return f"Nothing is stored for the tenant {tenant!r}. Withdraw its portal links?"
    return f"Erase {describe_stakes(hub, tenant)}? There is no undo."
