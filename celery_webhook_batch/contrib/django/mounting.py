"""Turns Django's request into that of `web`, and the answer into Django's."""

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
    return [
        path(re.sub(r"{(\w+)}", r"<str:\1>", its_path), _view(serve, name), name=name)
        for name, its_path in paths
    ]


def _view(serve: Serve, name: str) -> Callable[..., HttpResponse]:
    @conceals_body
    def view(request: HttpRequest, /, **arguments: str) -> HttpResponse:
        render = partial(templating.render, request=request)
        project = Project(current_hub(), TenantWebhooks, signing_keys, render)
        answer = serve(project, name, _request(request, arguments))
        # Django's test client follows only that class.
        kind = HttpResponseRedirect if answer.status == 303 else HttpResponse
        content = answer.headers["Location"] if answer.status == 303 else answer.body
        response = kind(content, status=answer.status, headers=answer.headers)
        response.cookies.update({one.key: one for one in answer.cookies})
        vars(response)["xframe_options_exempt"] = True  # Its own headers say who may frame it.
        return response

    vars(view)["login_required"] = False  # For Django's LoginRequiredMiddleware.
    # A test event must not hold a transaction open while it waits.
    return reduce(lambda one, alias: transaction.non_atomic_requests(alias)(one), connections, view)


def _request(request: HttpRequest, arguments: dict[str, str]) -> WebRequest:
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
        read_form=lambda: ((name, one) for name, some in request.POST.lists() for one in some),
        read_body=partial(_read_body, request),
        call=lambda function: function(request),
        run_async=lambda function: async_to_sync(function)(),
        user=lambda: getattr(getattr(request, "user", None), "pk", None),
        language=language if is_chosen else None,
        zone=timezone.get_current_timezone(),
    )


def _read_body(request: HttpRequest, most: int) -> bytes | None:
    if request.META.get("CONTENT_LENGTH"):
        return request.body
    if not isinstance(request, WSGIRequest):
        return read_up_to(request.read, most)
    # Django itself takes such a request for one with no body.
    if request.META.get("wsgi.input_terminated"):
        return read_up_to(request.META["wsgi.input"].read, most)
    return None if "transfer-encoding" in request.headers else b""
