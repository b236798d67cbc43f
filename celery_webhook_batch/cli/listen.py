"""`celery webhooks listen`: a local receiver for development."""

from __future__ import annotations

import json
import threading
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, cast

import click

from ..base.text import plural
from ..errors import DatabaseUnavailable
from .common import project_celery_app, say

if TYPE_CHECKING:
    from ..config.endpoint import Endpoint
    from ..hub.core import DatabaseHub
    from ..testing import Delivery

DEFAULT_PORT = 9000
_NOT_VERIFIED = "NOT VERIFIED (if the endpoint or its secret is new, start `listen` again)"


def _local_endpoints() -> list[Endpoint]:
    """Return the endpoints, in the settings or the database, whose URL is on localhost."""
    from ..runtime.celery_apps import sends_webhooks
    from ..runtime.core import runtime_for

    if not sends_webhooks(celery_app := project_celery_app()):
        return []
    runtime = runtime_for(celery_app)
    endpoints = runtime.routes.fixed_endpoints()
    if hub := cast("DatabaseHub | None", runtime.hub):
        with suppress(DatabaseUnavailable), hub.translating_errors():
            stored = hub.store.endpoints(hub.store.app_ids("all"))
            endpoints += [row.as_endpoint() for row in stored if row.url and not row.is_unreadable]
    return [
        endpoint for endpoint in endpoints if endpoint.location.host in ("localhost", "127.0.0.1")
    ]


def _workers_may_reach_localhost() -> bool:
    from ..config.loading import load_settings
    from ..http.guard import is_allowed
    from ..runtime import conf

    return is_allowed("127.0.0.1", load_settings(conf.read(project_celery_app())).allowed_networks)


def _describe_request(delivery: Delivery) -> list[str]:
    """Return the lines to print for a request: a heading, and then each of its events."""
    head = f"{datetime.now():%H:%M:%S} {delivery.path.partition('?')[0]} {delivery.webhook_id}"
    verdict = "verified" if delivery.verified else _NOT_VERIFIED
    if delivery.is_challenge:
        return [f"{head}: a challenge, {verdict}{'; answered' * delivery.verified}"]
    try:
        events = [f"  {json.dumps(event, ensure_ascii=False)}" for event in delivery.events]
    except (ValueError, TypeError):
        return [f"{head}: not a batch, {verdict}"]
    return [f"{head}: {plural(len(events), 'event')}, {verdict}", *events]


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help="The port to listen on. Default: that of your endpoint on localhost, or 9000.",
)
@click.option(
    "--secret",
    "secrets",
    multiple=True,
    help="A secret to verify signatures with. Default: the secrets of your endpoints on localhost.",
)
@click.option(
    "--verify/--no-verify", default=True, help="Answer 401 to a bad signature. Default: yes."
)
@click.option(
    "--status",
    type=click.IntRange(200, 599),
    default=200,
    help="The HTTP status to answer with. Default: 200.",
)
def listen(port: int | None, secrets: tuple[str, ...], verify: bool, status: int) -> None:
    """Run a local receiver that prints the webhooks it gets.

    It listens on 127.0.0.1 and verifies signatures, for use in development. Stop it with Ctrl-C.
    """
    from ..config.secrets import is_signing_key
    from ..testing import Receiver

    local_endpoints = [] if secrets and port is not None else _local_endpoints()
    if port is None:
        port = local_endpoints[0].location.port if local_endpoints else DEFAULT_PORT
    known_secrets = list(secrets) or [
        secret
        for endpoint in local_endpoints
        for secret in endpoint.secrets
        if is_signing_key(secret)
    ]

    def respond(delivery: Delivery) -> int:
        say(*_describe_request(delivery))
        return status if delivery.verified or not verify else 401

    try:
        receiver = Receiver(known_secrets or None, port=port, verify=False, respond=respond)
    except OSError as error:
        raise click.ClickException(f"Cannot listen on port {port}: {error.strerror}.") from None
    with receiver, suppress(KeyboardInterrupt):
        if not known_secrets:
            say(f"Give the endpoint this secret: {receiver.secret}")
        if not _workers_may_reach_localhost():
            say(
                'Workers need webhook_batch_allowed_networks = ["127.0.0.0/8"] to reach this '
                "(CELERY_WEBHOOK_BATCH_ALLOWED_NETWORKS in Django)."
            )
        say(f"Listening on {receiver.url}")
        threading.Event().wait()
