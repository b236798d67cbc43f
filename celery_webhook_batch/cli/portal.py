"""The commands for the customers' portal and API: its links, and its OpenAPI document.

Each command imports the database code only when it runs.
"""

from typing import Any

import click

from .common import duration, json_option, print_json, project_celery_app, project_hub, say


@click.command("portal-link")
@click.argument("tenant")
@click.option(
    "--expires",
    default="1h",
    callback=duration,
    help="How long the link works, in seconds or as in 90m or 2d. Default: 1h.",
)
@click.option(
    "--read-only", is_flag=True, help="Make a link that shows no secret and can change nothing."
)
@click.option(
    "--language",
    help="The portal's language, such as de. Default: the web framework's, or else the browser's.",
)
@click.option(
    "--for",
    "holder",
    metavar="NAME",
    help="Who the link is for. The audit log gives this name for what is done through the link.",
)
@click.option(
    "--event-types",
    metavar="TYPES",
    help="Make a link that only reads the events of these types, as in order.*,user.created.",
)
@json_option
def portal_link(
    tenant: str,
    expires: Any,
    read_only: bool,
    language: str | None,
    holder: str | None,
    event_types: str | None,
    as_json: bool,
) -> None:
    """Print a link to a tenant's webhook portal.

    Anyone who has the link can use the portal as that tenant until the link expires. The tenant's
    audit log records that the link was made.
    """
    from ..hub.tenants import audit
    from ..hub.tenants.links import Grant

    with project_hub() as hub:
        grant = Grant.of(tenant, expires, read_only, language, holder, event_types)
        link = hub.link(grant)
        audit.record(
            hub,
            grant.tenant,
            "portal_link",
            read_only=grant.read_only or None,
            event_types=grant.event_types,
        )
    print_json({"link": link}) if as_json else say(link)


@click.command("revoke-links")
@click.argument("tenant")
@json_option
def revoke_links(tenant: str, as_json: bool) -> None:
    """Revoke all existing links to a tenant's portal.

    Portal sessions that were opened with those links end too.
    """
    from ..hub.tenants.service import TenantWebhooks

    with project_hub() as hub:
        TenantWebhooks(tenant, staff=True, hub=hub).revoke_links()
    if as_json:
        print_json({"revoked": tenant})
    else:
        say("The tenant's existing portal links no longer work.")


@click.command()
@click.option("--server", help="The API's base URL. Default: the setting webhook_batch_api_url.")
def openapi(server: str | None) -> None:
    """Print the OpenAPI document of the customer API.

    The document also describes the events that are sent.
    """
    from ..runtime.core import runtime_for
    from ..web.api.openapi import document

    settings = runtime_for(project_celery_app()).settings
    print_json(document(settings, server or settings.api_url or "/"))
