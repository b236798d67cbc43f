"""The console's pages that erase chosen events, everything that contains a text, or a tenant.

Each page first shows a preview of what it would erase. For events and for a text, the confirmation
erases nothing if the matches have changed since the preview. A tenant is erased whole, including
any data that was added after the preview.
"""

from collections.abc import Sequence
from datetime import timezone
from typing import Any

from wtforms import StringField, TextAreaField
from wtforms.validators import DataRequired, Length

from ...base.text import plural, sentences
from ...errors import InvalidEvent, UnknownApp
from ...hub.erasure import event_erasure, tenant_erasure, text_erasure
from ...hub.erasure.findings import Erased, describe_out_of_scope
from ...hub.records import LoggedEvent, digest
from ...hub.search import event_search, excerpts, search_terms
from ...hub.search.search_terms import EventSearch, Query
from ..http_messages import WebResponse
from ..portal import forms, paging
from . import event_list, tenant_search
from .visit import StaffVisit, StaffVisitor

#: One confirmation erases at most this many events, so that the request ends in good time.
_MOST_EVENTS = 10_000
_LEFT_TO_WORKERS = "Redis is not cleared yet. A worker does that as soon as it can."
_HAS_CHANGED = "Nothing was erased, because the matches have changed. Check them again."


def erase_events(visitor: StaffVisitor) -> WebResponse:
    """Show a preview of the events to erase, and erase them once that is confirmed.

    The request lists the events' ids. With the query parameter `all`, the events are instead those
    that match the filters in the query string.
    """
    hub, page_request = visitor.hub, visitor.page_request
    filters, form = event_list.EventFilters(visitor), page_request.form
    back = visitor.url("events", **filters.typed)
    named = (form if page_request.is_post else page_request.query).getlist("event")
    # Events that are published after the preview are not part of the erasure.
    until = event_search.parse_time(hub, "until", form.last("until") or hub.store.now())
    if page_request.query.last("all") and filters.search and any(filters.typed.values()):
        found = hub.store.find_events(filters.search._replace(until=until), _MOST_EVENTS + 1, 1)
    else:
        found = _events_with_ids(visitor, named[: paging.PAGE_SIZE], 1)
    if not found:
        visitor.flash("Nothing was erased, because no event was chosen.", is_problem=True)
        return visitor.redirect(back)
    event_ids = [event.event_id for event in found[:_MOST_EVENTS]]
    if form.last("previewed") == (previewed := digest(*event_ids)):
        progress = event_erasure.erase(hub, event_ids)
        _report(visitor, progress.events, is_finished=progress.is_finished)
        return visitor.redirect(back)
    shown = _events_with_ids(visitor, event_ids[: paging.PAGE_SIZE], excerpts.MAX_CHARACTERS_READ)
    waiting = sum(
        list(event.deliveries.values()).count("waiting") for event in found[:_MOST_EVENTS]
    )
    hidden = [
        ("previewed", previewed),
        ("until", until.astimezone(timezone.utc).isoformat()),
        *(("event", n) for n in named),
    ]
    return visitor.render(
        "console/erase_events",
        problem=_HAS_CHANGED * ("previewed" in form),
        count=plural(len(event_ids), "event"),
        tenants=plural(len({event.tenant for event in found[:_MOST_EVENTS]}), "tenant"),
        waiting=f"{waiting:,}",
        has_more=len(found) > _MOST_EVENTS,
        not_shown=event_ids[len(shown) :] and plural(len(event_ids) - len(shown), "older event"),
        events=event_list.rows_of(visitor, shown, None, filters.highlight),
        hidden=[{"name": name, "value": value} for name, value in hidden],
        back=back,
    )


def _events_with_ids(visitor: StaffVisitor, ids: Sequence[str], length: int) -> list[LoggedEvent]:
    """Return the events that exist, with their bodies cut to `length` characters."""
    queries = filter(lambda query: query.event_id, map(search_terms.id_query, dict.fromkeys(ids)))
    find = visitor.hub.store.find_events
    return [event for query in queries for event in find(EventSearch([query]), 1, length)]


def _report(visitor: StaffVisitor, count: int, also: str = "", *, is_finished: bool) -> None:
    done = sentences(f"Erased {plural(count, 'event')}.", also)
    visitor.log_action(done)
    visitor.flash(sentences(done, _LEFT_TO_WORKERS * (not is_finished)), is_problem=not is_finished)


def erase_text(visitor: StaffVisitor) -> WebResponse:
    """Show the form that erases everything containing a given text, and erase once confirmed.

    The form sends the text by POST, which keeps it out of access logs.
    """
    hub, page_request = visitor.hub, visitor.page_request
    initial = {"tenant": page_request.query.last("tenant")}
    form = forms.build_form(_text_fields(), page_request.form, initial)
    problems, context = dict[str, str](), dict[str, Any]()
    if page_request.is_post and form.validate():
        text, typed_tenant, lines = (field.data or "" for field in form)
        tenant = tenant_search.known_tenant(hub, typed_tenant)
        app_ids = list(filter(None, map(str.strip, lines.splitlines())))
        try:
            if typed_tenant.strip() and not tenant:
                problems["tenant"] = tenant_search.describe_unknown(hub, typed_tenant)
            else:
                found = text_erasure.erase_text(hub, text, tenant, app_ids, dry_run=True)
                context = _text_preview(found, text, [text, tenant or "", *app_ids])
        except (InvalidEvent, UnknownApp) as error:
            problems["app_ids" if isinstance(error, UnknownApp) else "text"] = str(error)
        if context and "confirm" in page_request.form:
            if page_request.form.last("previewed") != context["previewed"]:
                context["problem"] = _HAS_CHANGED
            else:
                erased = text_erasure.erase_text(hub, text, tenant, app_ids, dry_run=False)
                return _after_erasing_text(visitor, erased)
    return visitor.render(
        "console/erase_text",
        422 if problems or form.errors else 200,
        fields=[forms.field_context(field, problems.get(field.name)) for field in form],
        **context,
    )


def _text_fields() -> dict[str, Any]:
    return {
        "text": StringField(
            "Text",
            [DataRequired(), Length(max=search_terms.LONGEST_QUERY)],
            description="Whole words in a row, in any case, such as erika@example.com or user 42.",
        ),
        "tenant": StringField("Tenant", description="Leave this empty for all tenants."),
        "app_ids": TextAreaField(
            "Endpoints in the settings",
            description="One app id on each line. If this and the tenant are both empty, all "
            "endpoints in the settings are searched.",
            render_kw={"rows": 2},
        ),
    }


def _text_preview(found: Erased, text: str, arguments: Sequence[str]) -> dict[str, Any]:
    query, blanked = search_terms.text_query(text), found.answers + found.rendered
    places = {
        "in the history": found.history,
        "in the outbox": found.outbox,
        "in Redis": found.redis,
    }
    reach = [
        f"Published, with their deliveries, waiting ones too: {plural(found.events, 'event')}",
        *(
            f"For endpoint {app_id}, {place}: {plural(count, 'event')}"
            for place, counts in places.items()
            for app_id, count in sorted(counts.items())
        ),
        *[f"Requests whose answers have the text: {found.answers:,}"] * bool(found.answers),
        *[f"Requests whose rendered body has it: {found.rendered:,}"] * bool(found.rendered),
    ]
    return {
        "previewed": digest(*arguments, ascii([reach, found.examples])),
        "button": f"Erase {plural(found.total, 'event')}" if found.total else "Erase the text",
        "reach": reach if found.total or blanked else [],
        "examples": [_example(place, event, query) for place, event in found.examples],
        "left": describe_out_of_scope(found),
        "ambiguous": found.ambiguous,
    }


def _example(place: str, event: str, query: Query) -> dict[str, Any]:
    parts = excerpts.excerpt_of(event, query)
    return {"place": place, "line": [{"text": text, "is_marked": mark} for text, mark in parts]}


def _after_erasing_text(visitor: StaffVisitor, erased: Erased) -> WebResponse:
    blanked = "Answers and bodies with the text were blanked."
    also = sentences(
        blanked * bool(erased.answers + erased.rendered),
        "Longer texts with it stay. Preview the text again to see them." * bool(erased.ambiguous),
    )
    _report(visitor, erased.total, also, is_finished=erased.is_finished)
    return visitor.redirect(visitor.url("erase-text"))


def erase_tenant(visit: StaffVisit) -> WebResponse:
    """Erase the tenant once its name has been typed, or show how far its erasure has got."""
    hub, tenant, page_request = visit.hub, visit.service.tenant, visit.page_request
    name_field = StringField(
        "To confirm, type the tenant's name", render_kw={"autocomplete": "off"}
    )
    form = forms.build_form({"name": name_field}, page_request.form, {})
    if page_request.is_post and page_request.form.last("name").strip() == tenant.strip():
        started = tenant_erasure.erase_tenant(hub, tenant)
        visit.log_action(f"Erased a tenant with {plural(started.endpoints, 'endpoint')}.")
        visit.flash(sentences(*started.describe()))
        is_running = not started.is_finished
        return visit.redirect(visit.url("erase-tenant" if is_running else "tenants", tenant=tenant))
    problem = "That is not this tenant's name, so nothing was erased." * page_request.is_post
    running = tenant_erasure.progress(hub, tenant)
    return visit.render(
        "console/erase_tenant",
        422 if problem else 200,
        name=tenant,
        progress=running and sentences(*running.describe()),
        stakes=(not running or hub.store.is_name_in_use(tenant))
        and tenant_erasure.describe_stakes(hub, tenant),
        field=forms.field_context(form["name"], problem or None),
    )
