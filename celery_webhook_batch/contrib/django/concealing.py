"""Keeps an endpoint's credentials out of the reports about a request or a query that saves it."""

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
    """Like `conceals_variables`. It also drops the lines of a database's error that quote a row."""

    @wraps(function)
    def concealed(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except Error as error:
            drop_details(error)
            raise

    return conceals_variables(concealed)


def conceals_form(view: View) -> View:
    """It checks the CSRF token itself, so that a form which the middleware refuses is covered."""
    return conceals_body(csrf_protect(view))


def conceals_body(view: View) -> View:
    """The view gets a copy of the request. The original, which reporters read, loses its values.

    Django's middleware checks no CSRF token for it.
    """

    @wraps(view)
    def concealed(request: HttpRequest, /, *args: Any, **kwargs: Any) -> HttpResponse:
        if request.method != "POST":
            return view(request, *args, **kwargs)
        form, own = request.POST, copy.copy(request)
        masked = QueryDict(mutable=True)
        masked.update(dict.fromkeys(form, "********"))
        request.POST = masked  # type: ignore[assignment]
        response = view(own, *args, **kwargs)
        return response.render() if isinstance(response, SimpleTemplateResponse) else response

    return csrf_exempt(conceals_row(concealed))
