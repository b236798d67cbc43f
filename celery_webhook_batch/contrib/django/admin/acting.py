"""Names the admin's signed-in user as the actor in the tenants' audit logs."""

from functools import wraps
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern

from ....hub.tenants import audit
from ..concealing import View


def with_user_as_actor(patterns: list[URLPattern]) -> list[URLPattern]:
    """Wrap the patterns' views, so that the audit log attributes their actions to the user."""
    for pattern in patterns:
        pattern.callback = _acting_as_user(pattern.callback)
    return patterns


def _acting_as_user(view: View) -> View:
    @wraps(view)
    def acting(request: HttpRequest, /, *args: Any, **kwargs: Any) -> HttpResponse:
        with audit.acting_as_staff(request.user.get_username()):
            return view(request, *args, **kwargs)

    return acting
