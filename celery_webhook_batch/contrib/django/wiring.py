"""Makes the hub of a Django project: its store, its outbox, its mail and its signal."""

from typing import Any

from django.core import mail
from django.template.loader import render_to_string

from ...hub.core import Hub
from ...hub.endpoint_record import EndpointRecord
from ...runtime.core import Runtime
from .models import WebhookEndpoint
from .outbox import Outbox
from .signals import endpoint_disabled
from .store import DjangoStore

_MAIL_TIMEOUT = 10


def make_hub(runtime: Runtime) -> Hub:
    hub = Hub(runtime, DjangoStore(), _mail, _tell_of_disabling)
    hub.outbox = Outbox(hub)
    return hub


def _mail(record: EndpointRecord, kind: str, error: str) -> None:
    context = {"kind": kind, "endpoint": WebhookEndpoint.of(record), "error": error}
    subject, _, body = render_to_string("webhook_batch/notice.txt", context).strip().partition("\n")
    mailers = getattr(mail, "mailers", None)  # Since Django 6.1.
    backend: Any = mail.get_connection() if mailers is None else mailers["default"]
    if getattr(backend, "timeout", 0) is None:  # Django's default is to wait for ever.
        backend.timeout = _MAIL_TIMEOUT
    backend.send_messages([mail.EmailMessage(subject, body.strip(), to=[str(record.notify_email)])])


def _tell_of_disabling(record: EndpointRecord) -> None:
    endpoint = WebhookEndpoint.of(record)
    endpoint_disabled.send_robust(WebhookEndpoint, endpoint=endpoint, reason=record.disabled_reason)
