"""Builds the hub for a Django project.

The hub is the object that keeps stored endpoints, the event log and the history in the database.
This module supplies its connections, its outbox, and its ways to send mail and signals.
"""

from functools import partial
from typing import Any
from urllib.parse import urljoin

from django.conf import settings as django_settings
from django.core import mail
from django.urls import NoReverseMatch

from ...config.settings import Settings
from ...errors import ConfigurationError
from ...hub.core import DatabaseHub
from ...hub.endpoints.record import EndpointRecord
from ...hub.mail.mails import Mail
from ...hub.store.store import Store
from ...hub.tenants.links import Grant
from ...runtime.core import Runtime
from .connector import DjangoConnector
from .links import signed_path
from .models.endpoint import WebhookEndpoint, delete_through_the_model
from .outbox import DjangoOutbox
from .project import webhook_settings
from .signals import endpoint_changed, endpoint_disabled
from .templating import render

_MAIL_TIMEOUT = 10


def make_hub(runtime: Runtime) -> DatabaseHub:
    settings, connector = runtime.settings, runtime.shared(DjangoConnector)
    hub = DatabaseHub(
        runtime,
        Store(connector, settings),
        partial(_send_mail, settings),
        _send_disabled_signal,
        _make_portal_link,
    )
    hub.language, hub.outbox = django_settings.LANGUAGE_CODE, DjangoOutbox(hub, connector)
    hub.delete_model, hub.on_changed = delete_through_the_model, _send_changed_signal
    return hub


def _send_mail(settings: Settings, record: EndpointRecord, notice: Mail) -> None:
    """Mail a notice to the endpoint's `notify_email`, through the `mailer` setting or Django."""
    context = {"endpoint": WebhookEndpoint.from_record(record), **notice._asdict()}
    subject, _, body = render("webhook_batch/notice.txt", context).strip().partition("\n")
    if settings.mailer:
        settings.mailer(record.notify_email, subject, body.strip())
        return
    mailers = getattr(mail, "mailers", None)  # Since Django 6.1.
    backend: Any = mail.get_connection() if mailers is None else mailers["default"]
    if getattr(backend, "timeout", 0) is None:  # Django's default is to wait for ever.
        backend.timeout = _MAIL_TIMEOUT
    backend.send_messages([mail.EmailMessage(subject, body.strip(), to=[str(record.notify_email)])])


def _make_portal_link(grant: Grant) -> str:
    try:
        return urljoin(webhook_settings().portal_url or "", signed_path(grant))
    except NoReverseMatch:
        raise ConfigurationError("The portal is not mounted. Add it to your URLs.") from None


def _send_disabled_signal(record: EndpointRecord) -> None:
    endpoint = WebhookEndpoint.from_record(record)
    endpoint_disabled.send_robust(
        WebhookEndpoint, endpoint=endpoint, tenant=record.tenant, reason=record.disabled_reason
    )


def _send_changed_signal(tenant: str, app_id: str, action: str, actor: str) -> None:
    endpoint_changed.send_robust(
        WebhookEndpoint, tenant=tenant, app_id=app_id, action=action, actor=actor
    )
