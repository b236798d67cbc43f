"""Makes the hub of a Django project: its store, its outbox, its mail and its signal."""

from functools import partial
from typing import Any
from urllib.parse import urljoin

from django.core import mail
from django.urls import NoReverseMatch

from ...config.settings import Settings
from ...errors import ConfigurationError
from ...hub.core import Hub
from ...hub.endpoint_record import EndpointRecord
from ...hub.links import Grant
from ...hub.mails import wording
from ...runtime.core import Runtime
from .models import WebhookEndpoint
from .outbox import Outbox
from .portal.links import path_of
from .project import webhook_settings
from .signals import endpoint_disabled
from .store import DjangoStore
from .templating import render

_MAIL_TIMEOUT = 10


def make_hub(runtime: Runtime) -> Hub:
    hub = Hub(runtime, DjangoStore(), partial(_mail, runtime.settings), _tell_of_disabling, _link)
    hub.outbox = Outbox(hub)
    return hub


def _mail(settings: Settings, record: EndpointRecord, kind: str, error: str) -> None:
    context = {"kind": kind, "endpoint": WebhookEndpoint.of(record), "error": error}
    context["subject"], context["text"] = wording(record, kind, error)
    subject, _, body = render("webhook_batch/notice.txt", context).strip().partition("\n")
    if settings.mailer:
        settings.mailer(record.notify_email, subject, body.strip())
        return
    mailers = getattr(mail, "mailers", None)  # Since Django 6.1.
    backend: Any = mail.get_connection() if mailers is None else mailers["default"]
    if getattr(backend, "timeout", 0) is None:  # Django's default is to wait for ever.
        backend.timeout = _MAIL_TIMEOUT
    backend.send_messages([mail.EmailMessage(subject, body.strip(), to=[str(record.notify_email)])])


def _link(grant: Grant) -> str:
    try:
        return urljoin(webhook_settings().portal_url or "", path_of(grant))
    except NoReverseMatch:
        raise ConfigurationError("The portal is not mounted. Add it to your URLs.") from None


def _tell_of_disabling(record: EndpointRecord) -> None:
    endpoint = WebhookEndpoint.of(record)
    endpoint_disabled.send_robust(WebhookEndpoint, endpoint=endpoint, reason=record.disabled_reason)
