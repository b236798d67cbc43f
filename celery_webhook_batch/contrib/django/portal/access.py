"""What surrounds every page: who may come in, what they may do, and what they are told."""

import logging
import time
from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.messages import constants
from django.contrib.messages.storage.cookie import CookieStorage
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_protect
from django.views.decorators.http import require_http_methods, require_POST

from ....errors import WebhookBatchError, WrongState
from ....hub.records import digest
from .. import templating
from ..concealing import View, conceals_form
from ..project import webhook_settings
from ..service import LimitReached, NotFound, TenantWebhooks
from .links import read_token, token_of

logger = logging.getLogger(__name__)

_COOKIE = "webhook_portal"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self' data:; "
    "form-action 'self'; frame-ancestors 'self'; base-uri 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_NO_ENTRY = ("No access", "You are not signed in, or your link has expired. Ask for a new one.")


def render(request: HttpRequest, name: str, context: Any = None, **options: Any) -> HttpResponse:
    return HttpResponse(templating.render(name, context or {}, request), **options)


class _Notes(CookieStorage):
    """Used directly, so that a project needs neither sessions nor messages."""

    cookie_name = "webhook_portal_notes"


class Visit:
    """One request by someone who may see a tenant's pages."""

    def __init__(self, request: HttpRequest, tenant: Any, read_only: bool, by_link: bool) -> None:
        self.request, self.read_only, self.by_link = request, read_only, by_link
        self.service = TenantWebhooks(tenant)
        self.notes = _Notes(request)
        #: In each form, so that one left open in a tab cannot act for a tenant entered since.
        self.account = digest("portal", self.service.tenant)

    def render(self, template: str, **context: Any) -> HttpResponse:
        return render(
            self.request, f"webhook_batch/portal/{template}.html", {"visit": self, **context}
        )

    def tell(self, text: str, *, is_problem: bool = False) -> None:
        self.notes.add(constants.ERROR if is_problem else constants.SUCCESS, text)

    def attempt(self, act: Callable[[], str]) -> None:
        """Tell what an action returns, or why it could not be done."""
        try:
            self.tell(act())
        except (WrongState, LimitReached) as error:
            self.tell(str(error), is_problem=True)


def _refuse(request: HttpRequest, status: int, title: str, text: str) -> HttpResponse:
    context = {"title": title, "text": text, "may_go_home": (title, text) != _NO_ENTRY}
    return render(request, "webhook_batch/portal/refusal.html", context, status=status)


def _signed_in(request: HttpRequest) -> tuple[str | None, str]:
    """The tenant that the project's own login gives, and a mark of who is signed in."""
    find_tenant = webhook_settings().portal_tenant
    found = find_tenant(request) if find_tenant else None
    tenant = None if found is None or found == "" else TenantWebhooks(found).tenant
    user = getattr(getattr(request, "user", None), "pk", None)
    return tenant, "" if tenant is None and user is None else digest(tenant or "", str(user))


def _admit(request: HttpRequest) -> Visit | None:
    tenant, person = _signed_in(request)
    grant = read_token(request.COOKIES.get(_COOKIE, ""))
    if grant and grant.holder == person:
        return Visit(request, grant.tenant, grant.read_only, by_link=True)
    return Visit(request, tenant, False, by_link=False) if tenant else None


def public(view: View) -> View:
    @wraps(view)
    def with_headers(request: HttpRequest, **arguments: str) -> HttpResponse:
        response = view(request, **arguments)
        for name, value in _HEADERS.items():
            response[name] = value
        return response

    vars(with_headers)["login_required"] = False  # For Django's LoginRequiredMiddleware.
    # A test event must not hold a transaction open while it waits.
    return transaction.non_atomic_requests(with_headers)


def page(*methods: str, for_writers: bool = False) -> Callable[[View], View]:
    """Makes a view of a function that takes a `Visit`. A read-only link can never POST."""

    def decorate(view: View) -> View:
        @wraps(view)
        def guarded(request: HttpRequest, **arguments: str) -> HttpResponse:
            if (visit := _admit(request)) is None:
                return _refuse(request, 403, *_NO_ENTRY)
            is_post = request.method == "POST"
            if visit.read_only and (is_post or for_writers):
                return _refuse(request, 403, "Read-only", "Your link does not allow this.")
            if is_post and request.POST.get("account") != visit.account:
                return _refuse(request, 403, "Another account", "That page was another account's.")
            try:
                response = view(visit, **arguments)
            except NotFound as error:
                return _refuse(request, 404, "Not found", str(error))
            except WebhookBatchError as error:
                logger.warning("The portal could not serve %s: %s", request.path, error)
                text = "There is a problem on our side. Please try again in a while."
                return _refuse(request, 503, "That did not work", text)
            visit.notes.update(response)
            return response

        allowed = require_http_methods([*methods, *["HEAD"] * ("GET" in methods)])
        return public(conceals_form(never_cache(allowed(guarded))))

    return decorate


@public
@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
@csrf_protect
def enter(request: HttpRequest) -> HttpResponse:
    """Moves a link's token into a cookie, out of the address bar."""
    home, (tenant, person) = reverse("webhook_portal:home"), _signed_in(request)
    if (grant := read_token(request.GET.get("token", ""))) is None:
        return _refuse(request, 403, *_NO_ENTRY)
    if tenant not in (None, grant.tenant) and request.method != "POST":
        context = {"own": tenant, "other": grant.tenant}
        return render(request, "webhook_batch/portal/switch.html", context)
    response, left = redirect(home), int(grant.ends - time.time()) + 1
    token = token_of(grant._replace(holder=person))
    response.set_cookie(
        _COOKIE, token, left, path=home, secure=request.is_secure(), httponly=True, samesite="Lax"
    )
    return response


@public
@require_POST
@csrf_protect
def leave(request: HttpRequest) -> HttpResponse:
    response = redirect(home := reverse("webhook_portal:home"))
    response.delete_cookie(_COOKIE, path=home)
    return response
