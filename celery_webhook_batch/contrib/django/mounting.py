"""Serves the portal, the API and the console as Django views.

Their handlers in `web/` use no framework, so this module converts requests and responses.
"""

import re
from collections.abc import Callable, Iterable
from functools import partial, reduce

from asgiref.sync import async_to_sync
from django.conf import global_settings
from django.core.handlers.wsgi import WSGIRequest
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern, path
from django.utils import timezone, translation

from ...hub.core import current_hub
from ...web.http_messages import Project, Serve, WebRequest, read_up_to
from . import templating
from .concealing import conceals_body
from .links import signing_keys
from .service import TenantWebhooks


def patterns(serve: Serve, paths: Iterable[tuple[str, str]]) -> list[URLPattern]:
    """Return a Django URL pattern for each `(route name, path)` pair, all handled by `serve`."""
    return [
        path(re.sub(r"{(\w+)}", r"<str:\1>", template), _make_view(serve, name), name=name)
        for name, template in paths
    ]


def _make_view(serve: Serve, name: str) -> Callable[..., HttpResponse]:
    @conceals_body
    def view(request: HttpRequest, /, **arguments: str) -> HttpResponse:
        render = partial(templating.render, request=request)
        project = Project(
            current_hub(), TenantWebhooks, signing_keys, render, templating.render_original
        )
        web_response = serve(project, name, _to_web_request(request, arguments))
        # Django's test client follows a redirect only if it is an `HttpResponseRedirect`.
        response_class = HttpResponseRedirect if web_response.status == 303 else HttpResponse
        content = (
            web_response.headers["Location"] if web_response.status == 303 else web_response.body
        )
        response = response_class(content, status=web_response.status, headers=web_response.headers)
        response.cookies.update({cookie.key: cookie for cookie in web_response.cookies})
        # The response already has the headers that say who may frame it.
        vars(response)["xframe_options_exempt"] = True
        return response

    vars(view)["login_required"] = False  # For Django's LoginRequiredMiddleware.
    # Opt out of ATOMIC_REQUESTS: sending a test event must not hold a transaction open while it
    # waits for the endpoint.
    return reduce(
        lambda wrapped, alias: transaction.non_atomic_requests(alias)(wrapped), connections, view
    )


def _to_web_request(request: HttpRequest, arguments: dict[str, str]) -> WebRequest:
    """Convert Django's request to the framework-neutral one that the portal and API take."""
    language = translation.get_language()
    is_chosen = hasattr(request, "LANGUAGE_CODE") or language != global_settings.LANGUAGE_CODE
    return WebRequest(
        method=request.method or "",
        path=request.path,
        arguments=arguments,
        query=request.META.get("QUERY_STRING", ""),
        headers=request.headers,
        cookies=request.COOKIES,
        is_secure=request.is_secure(),
        read_form=lambda: (
            (name, value) for name, values in request.POST.lists() for value in values
        ),
        read_body=partial(_read_body, request),
        call=lambda function: function(request),
        run_async=lambda function: async_to_sync(function)(),
        user=lambda: getattr(getattr(request, "user", None), "pk", None),
        language=language if is_chosen else None,
        zone=timezone.get_current_timezone(),
    )


def _read_body(request: HttpRequest, max_bytes: int) -> bytes | None:
    """Return the request's body, which may be cut off after `max_bytes`.

    Return `None` if the body was sent in chunks and the WSGI server does not pass chunks on.
    """
    if request.META.get("CONTENT_LENGTH"):
        return request.body
    if not isinstance(request, WSGIRequest):
        return read_up_to(request.read, max_bytes)
    # Django treats a WSGI request with no Content-Length as empty, so read the stream directly.
    if request.META.get("wsgi.input_terminated"):
        return read_up_to(request.META["wsgi.input"].read, max_bytes)
    return None if "transfer-encoding" in request.headers else b""
