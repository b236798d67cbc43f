"""The admin's one erasure, of chosen events or of a text. It first says what it will reach."""

from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.admin.models import DELETION, LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.db.models import Count, Max, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse

from ....base.text import plural
from ....errors import WebhookBatchError
from ....hub.core import current_hub
from ....hub.erasure import event_erasure
from ....hub.erasure.findings import Erased, describe_out_of_scope
from ....hub.records import digest
from ....hub.search import search_terms
from .. import history
from ..models import Delivery, SentEvent, WebhookEvent
from . import lines
from .filters import clean_typed_tenant

_MOST_SHOWN = 100
_LEFT_TO_RECOVERY = " Redis is not cleared yet. Recovery sees to that, once it can be reached."


class TextForm(forms.Form):
    text = forms.CharField(
        max_length=search_terms.LONGEST_QUERY,
        help_text="Whole words in a row, in any case, such as erika@example.com or user 42.",
    )
    tenant = forms.CharField(required=False, strip=False, help_text="Empty means all tenants.")
    app_ids = forms.CharField(
        label="Apps",
        required=False,
        widget=forms.Textarea({"rows": 2}),
        help_text="App ids of your settings, one to a line. With no tenant, empty means all apps.",
    )

    def erase(self, *, dry_run: bool) -> Erased:
        text, tenant, app_ids = (self.cleaned_data[name] for name in self.fields)
        return history.erase_text(
            text,
            tenant=clean_typed_tenant(tenant) if tenant.strip() else None,
            app_ids=filter(None, map(str.strip, app_ids.splitlines())),
            dry_run=dry_run,
        )


def of_events(
    pages: Any, request: HttpRequest, chosen: QuerySet[WebhookEvent], back: str, then: str
) -> HttpResponse:
    """Cancelling leads `back`, and erasing leads to `then`."""
    chosen = chosen.prefetch_related(None)
    if (up_to := request.POST.get("up_to", "")).isdecimal():  # Later ones were not shown.
        chosen = chosen.filter(pk__lte=int(up_to[:18]))
    totals = chosen.aggregate(count=Count("pk"), up_to=Max("pk"))
    if "post" in request.POST and request.POST.get("count") in (None, str(totals["count"])):
        try:
            progress = event_erasure.erase(
                current_hub(), list(chosen.values_list("event_id", flat=True))
            )
        except WebhookBatchError as error:
            pages.message_user(request, str(error), messages.ERROR)
        else:
            _tell(pages, request, progress.events, progress.is_finished)
        return HttpResponseRedirect(then)
    if "post" in request.POST:
        pages.message_user(request, "Nothing was erased: the list has changed.", messages.WARNING)
    positions, query = chosen.order_by().values("pk"), lines.query_of(request.GET.get("q", ""))
    requests = SentEvent.objects.filter(position__in=positions).values("batch").distinct()
    waiting = Delivery.objects.filter(event__in=positions, state="waiting")
    shown: Any = lines.with_starts(chosen)[:_MOST_SHOWN]
    context = {
        "count": totals["count"],
        "reach": [
            f"{plural(totals['count'], 'event')}, for every endpoint",
            f"Deliveries that still wait, and will not be sent: {waiting.count():,}",
            f"Requests in the history that lose them and their answers: {requests.count():,}",
        ],
        "rows": [
            (f"{event.event_type} for {event.tenant}", lines.line(event.start, query))
            for event in shown
        ],
        "hidden": [*totals.items(), *selection(request)],
    }
    return _page(pages, request, context, back)


def of_a_text(pages: Any, request: HttpRequest, back: str) -> HttpResponse:
    """Preview what the boxes say, and erase it only if that is what the last preview showed."""
    form, context = TextForm(request.POST or None, initial=request.GET.dict()), dict[str, Any]()
    try:
        if form.is_valid():
            found = form.erase(dry_run=True)
            previewed = digest(*form.cleaned_data.values(), str(found.total))
            if "post" in request.POST and request.POST.get("previewed") == previewed:
                erased = form.erase(dry_run=False)
                blanked = erased.answers + erased.rendered
                _tell(pages, request, erased.total, erased.is_finished, blanked)
                if not erased.ambiguous:
                    return HttpResponseRedirect(back)
                return _page(pages, request, {"form": form, "ambiguous": erased.ambiguous}, back)
            if "post" in request.POST:
                text = "Nothing was erased: the boxes or the matches have changed. Check this list."
                pages.message_user(request, text, messages.WARNING)
            query = search_terms.text_query(form.cleaned_data["text"])
            context = {
                "count": found.total,
                "answers": found.answers + found.rendered,
                "reach": _reach(found),
                "rows": [(place, lines.line(event, query)) for place, event in found.examples],
                "left": describe_out_of_scope(found),
                "ambiguous": found.ambiguous,
                "hidden": [("previewed", previewed)],
            }
    except WebhookBatchError as error:
        form.add_error(None, str(error))
    return _page(pages, request, context | {"form": form}, back)


def selection(request: HttpRequest) -> list[tuple[str, str]]:
    """The fields that make a list's action choose the same rows again. They are at most a page."""
    names = ("action", "select_across", "_selected_action")
    return [(name, value) for name in names for value in request.POST.getlist(name)]


def _reach(found: Erased) -> list[str]:
    places = {
        "in the history": found.history,
        "in the outbox": found.outbox,
        "in Redis": found.redis,
    }
    return [
        f"Published, with their deliveries, waiting ones too: {plural(found.events, 'event')}",
        *(
            f"For endpoint {app_id}, {place}: {plural(count, 'event')}"
            for place, counts in places.items()
            for app_id, count in sorted(counts.items())
        ),
        *[f"Requests whose answers have the text: {found.answers:,}"] * bool(found.answers),
        *[f"Requests whose rendered body has it: {found.rendered:,}"] * bool(found.rendered),
    ]


def _page(pages: Any, request: HttpRequest, context: dict[str, Any], back: str) -> HttpResponse:
    context |= pages.admin_site.each_context(request)
    context |= {"title": "Erase events", "back": back, "media": pages.media}
    return TemplateResponse(request, "admin/webhook_batch/erase.html", context)


def _tell(
    pages: Any, request: HttpRequest, count: int, is_finished: bool, answers: int = 0
) -> None:
    """The log gets the number, and never the text."""
    LogEntry.objects.create(
        user_id=request.user.pk or 0,
        content_type=get_content_type_for_model(WebhookEvent),
        object_repr=plural(count, "event"),
        action_flag=DELETION,
        change_message="Erased.",
    )
    text = (
        f"Erased {plural(count, 'event')}."
        + " Answers and bodies with the text were blanked." * bool(answers)
    )
    text += _LEFT_TO_RECOVERY * (not is_finished)
    pages.message_user(request, text, messages.SUCCESS if is_finished else messages.WARNING)
