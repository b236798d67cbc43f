"""The pages that explain, and change nothing."""

import json

from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import cache_control

from ....hub.formats import guides
from ..project import webhook_settings
from .access import Visit, page, public, render
from .forms import event_types


@public
@cache_control(max_age=300)
def stylesheet(request: HttpRequest) -> HttpResponse:
    """A template, so that a project can override it and needs no static files."""
    return render(request, "webhook_batch/portal/portal.css", content_type="text/css")


def pretty(value: object) -> str:
    text = "" if value is None else json.dumps(value, indent=2, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()  # Half an emoji is valid JSON.


@page("GET")
def catalogue(visit: Visit) -> HttpResponse:
    types = [(one, pretty(one.example), pretty(one.schema)) for one in event_types()]
    return visit.render("catalogue", types=types, section="catalogue")


@page("GET")
def verifying(visit: Visit) -> HttpResponse:
    names = (one.format_name for one in visit.service.endpoints())
    return visit.render("verifying", guides=guides(webhook_settings(), names), section="verifying")
