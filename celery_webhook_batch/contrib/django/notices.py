"""Mails the address that a customer gave for an endpoint."""

import logging
from datetime import timedelta
from typing import Any

from django.core import mail as django_mail
from django.db.models import Q
from django.template.loader import render_to_string
from django.utils import timezone

from ...base.text import name_and_line
from .models import WebhookEndpoint
from .models.endpoint import ENDPOINT_APP_ID, endpoints
from .service.health import for_customers

logger = logging.getLogger(__name__)

_SET_ASIDE_AT_MOST_EVERY = timedelta(days=1)


def mail(kind: str, app_id: str, error: str = "") -> None:
    """`kind` is failing, recovered, set_aside or disabled."""
    endpoint = endpoints().filter(app_id=app_id).first()
    if not (endpoint and endpoint.notify_email):
        return
    try:
        context = {"kind": kind, "endpoint": endpoint, "error": for_customers(error)}
        subject, _, body = (
            render_to_string("webhook_batch/notice.txt", context).strip().partition("\n")
        )
        mailers = getattr(django_mail, "mailers", None)  # Since Django 6.1.
        backend: Any = django_mail.get_connection() if mailers is None else mailers["default"]
        if getattr(backend, "timeout", 0) is None:  # Other endpoints' history waits for this.
            backend.timeout = 10
        message = django_mail.EmailMessage(subject, body.strip(), to=[endpoint.notify_email])
        backend.send_messages([message])
    except Exception as problem:
        logger.warning("Could not mail the notice about app %r: %s", app_id, name_and_line(problem))


def on_set_aside(app_id: str, error: str, **_: Any) -> None:
    if ENDPOINT_APP_ID.fullmatch(app_id):
        now = timezone.now()
        is_due = Q(set_aside_mailed_at=None) | Q(
            set_aside_mailed_at__lt=now - _SET_ASIDE_AT_MOST_EVERY
        )
        endpoint = endpoints().filter(is_due, app_id=app_id).exclude(notify_email=None)
        if endpoint.update(set_aside_mailed_at=now):
            mail("set_aside", app_id, error)


def on_disabled(endpoint: WebhookEndpoint, **_: Any) -> None:
    mail("disabled", endpoint.app_id)
