"""Keeps an endpoint's credentials out of error reports about requests and queries that save it."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from django.db import Error
from django.http import HttpRequest, HttpResponse, QueryDict
from django.template.response import SimpleTemplateResponse
from django.views.decorators.csrf import csrf_exempt, csrf_protect

from ...base.concealing import conceals_variables, drop_details

P = ParamSpec("P")
T = TypeVar("T")
View = Callable[..., HttpResponse]


def conceals_row(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function so that its exceptions reveal no credentials to error reporters.

    The local variables in the traceback are cleared. A database error is also cut to its first
    line, because the later lines may quote the row.
    """

    @wraps(function)
    def concealed(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except Error as error:
            drop_details(error)
            raise

    return conceals_variables(concealed)


def conceals_form(view: View) -> View:
    """Decorate a CSRF-protected view so that error reports do not show the posted values.

    The CSRF token is checked inside the wrapper, not by the middleware, so that the values are also
    hidden when that check fails.
    """
    return conceals_body(csrf_protect(view))


def conceals_body(view: View) -> View:
    """Decorate a view so that error reports do not show the posted values.

    Error reporters read the original request, so its POST values are masked. The view gets a copy
    of the request that has the real values. The view also becomes exempt from Django's CSRF
    middleware.
    """

    @wraps(view)
    def concealed(request: HttpRequest, /, *args: Any, **kwargs: Any) -> HttpResponse:
        if request.method != "POST":
            return view(request, *args, **kwargs)
        form, request_copy = request.POST, copy.copy(request)
        masked = QueryDict(mutable=True)
        masked.update(dict.fromkeys(form, "********"))
        request.POST = masked  # type: ignore[assignment]
        response = view(request_copy, *args, **kwargs)
        return response.render() if isinstance(response, SimpleTemplateResponse) else response

    return csrf_exempt(conceals_row(concealed))
