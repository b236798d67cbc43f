"""Admits the users of Django's admin to the console, with rights that follow their permissions."""

from contextlib import suppress
from functools import partial
from typing import Any

from django.apps import apps
from django.db import DatabaseError
from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse

from ....web.console.access import Member
from ....web.portal.page_request import PageRequest
from ....web.portal.visit import Right

_ERASE_EVENTS = "view_webhookevent delete_webhookevent"
_ERASE_TEXT = f"{_ERASE_EVENTS} view_sentbatch delete_sentbatch"
#: For each right, the sets of permissions of which a user needs one.
_PERMISSIONS: dict[Right, list[str]] = {
    "view_endpoints": ["view_webhookendpoint", "change_webhookendpoint"],
    "view_events": ["view_webhookevent", "change_webhookevent"],
    "view_requests": ["view_sentbatch", "change_sentbatch"],
    "add": ["add_webhookendpoint"],
    "change": ["change_webhookendpoint"],
    "delete": ["delete_webhookendpoint"],
    "resend": ["resend_sentbatch"],
    "erase_events": [_ERASE_EVENTS],
    "erase_text": [_ERASE_TEXT],
    "erase_tenant": [f"{_ERASE_TEXT} view_webhookendpoint delete_webhookendpoint"],
}


def rights_of(user: Any) -> set[Right]:
    return {
        right
        for right, choices in _PERMISSIONS.items()
        if any(user.has_perms([f"webhook_batch.{name}" for name in c.split()]) for c in choices)
    }


def admit_by_admin_login(page_request: PageRequest) -> Member | None:
    """Admit a user who may sign in to Django's default admin site."""
    request: HttpRequest = page_request.request.call(lambda request: request)
    user = getattr(request, "user", None)
    is_staff = getattr(user, "is_active", False) and getattr(user, "is_staff", False)
    return member_of(request, "admin") if is_staff else None


def member_of(request: HttpRequest, site_name: str) -> Member:
    """Return the signed-in user as a console `Member`, with rights from their Django permissions.

    `site_name` is the name of the admin site to which the console links back.
    """
    user, admin_url = request.user, ""
    with suppress(NoReverseMatch):
        admin_url = reverse(f"{site_name}:index")
    return Member(user.get_username(), rights_of(user), admin_url, partial(_log_action, user))


def _log_action(user: Any, text: str) -> None:
    """Add a line to the Django admin's log, if the admin is installed.

    A database error is ignored. The action has already happened, and an error page would suggest
    that it had not.
    """
    if apps.is_installed("django.contrib.admin"):
        from django.contrib.admin.models import CHANGE, LogEntry

        with suppress(DatabaseError):  # The console has logged the same line through `logging`.
            LogEntry.objects.create(
                user_id=user.pk, object_repr=text[:200], action_flag=CHANGE, change_message=text
            )
