"""The portal's page that adds or edits an endpoint.

The form can count the recent events that match its event types and filter. The portal uses no
JavaScript, so the count has its own submit button. That button saves nothing, and shows the form
again with the count.
"""

from collections.abc import Mapping
from typing import Any

from wtforms import Form

from ...base.language import current_language, tr
from ...base.text import sentences
from ...destinations import KINDS
from ...destinations.destination import KEY_FIELDS
from ...hub.endpoints.formats import guide
from ...hub.endpoints.record import EndpointRecord
from ...hub.endpoints.validation import clean_fields
from ...hub.errors import InvalidEndpoint, LimitReached
from .. import destination_fields, form_fields
from ..http_messages import WebResponse
from . import aws_setup, edit_warnings, field_choices, forms, plan_limits
from .visit import Visit

#: The fields that decide which events an endpoint gets.
_SELECTION = ("event_types", "filter")


def edit(visit: Visit, app_id: str | None = None) -> WebResponse:
    """Show or save the form that edits an endpoint. With no `app_id`, the form adds an endpoint."""
    stored = visit.service.readable_endpoint(app_id) if app_id else None
    kind = (stored.kind or "push") if stored else _kind_asked_for(visit)
    destination_names = list(KINDS[kind].all_fields()) if kind in KINDS else []
    # A submitted form is left to the service, which recognises one that is sent twice.
    may_refuse = not (stored or visit.page_request.is_post or visit.is_staff)
    endpoints = visit.service.endpoints() if may_refuse else []
    if may_refuse and (
        text := plan_limits.why_not_add(visit.settings, visit.plan, endpoints, kind)
    ):
        title = tr("You cannot add this endpoint")
        return visit.render("refusal", 403, title=title, text=text, may_go_home=True)
    submitted = visit.page_request.form
    form, current = forms.endpoint_form(visit.settings, visit.plan, stored, submitted, kind)
    is_counting = "count_matches" in submitted
    is_previewing = is_counting or "show_policies" in submitted
    is_saving = visit.page_request.is_post and not is_previewing
    changes: dict[str, Any] = {}
    problems: dict[str, str] = {}
    if visit.page_request.is_post:
        names = _SELECTION if is_previewing else [*form_fields.names_for(kind), *destination_names]
        names = [*names, *field_choices.submitted_names(form)]
        typed = {name: form[name].data for name in names if form[name].validate(form)}
        changes, problems = parsed = form_fields.parse_edit(
            visit.settings, stored, typed, current=current, shown=form["shown"].data
        )
        field_choices.merge_into_filter(visit.settings, stored, parsed)
        if destination_names and is_saving:
            destination_fields.merge(visit.settings, kind, stored, changes, problems)
        changes |= {"kind": kind} if kind != "push" and not stored else {}
        try:
            if is_saving and not (problems or form.errors):
                saved_id = _save(visit, stored, changes, form["idempotency_key"].data)
                return visit.redirect(visit.url("endpoint", app_id=saved_id))
            # Validate the other fields too, so that the page shows all errors at once.
            clean_fields(visit.settings, changes, None)
        except InvalidEndpoint as error:
            problems = error.problems | problems
        except LimitReached as error:
            problems[""] = str(error)
    groups = [field.name for field in form if field.name.startswith(field_choices.PREFIX)]
    # A destination's own fields come first, and those of an access key are folded away.
    first = [name for name in destination_names if name not in KEY_FIELDS]
    basic, credentials, watched = (
        [forms.field_context(form[name], problems.get(name)) for name in names if name in form]
        for names in ([*first, *form_fields.BASIC], [*KEY_FIELDS, *form_fields.CREDENTIALS], groups)
    )
    # The checkboxes are in `fields` too, because a template that left them out would clear them.
    position = [field["id"] for field in basic].index("filter")
    basic[position:position] = [field | {"is_watched": True} for field in watched]
    other_problems = [text for name, text in problems.items() if name not in form]
    return visit.render(
        "edit",
        422 if is_saving else 200,
        title=tr("Edit the endpoint") if stored else tr("Add an endpoint"),
        error_summary=is_saving
        and forms.error_summary(tr("Nothing was saved."), [*basic, *credentials], other_problems),
        polls=kind == "poll",
        kind_label=kind in KINDS and tr(KINDS[kind].label),
        aws=kind in KINDS and aws_setup.context(visit, kind, form.data),
        shows_aws=not stored or "show_policies" in submitted,
        fields=basic,
        watched=watched,
        shows_watched=any(form[field["id"]].data or field["errors"] for field in watched),
        url_warning=edit_warnings.about_url(visit, stored),
        matches=_matches_note(visit, stored, changes, problems, form),
        is_counting=is_counting,
        credentials=credentials,
        shows_credentials=any(form[field["id"]].data or field["errors"] for field in credentials),
        hidden=[form[name]() for name in ("idempotency_key", "shown")],
        action=visit.url("edit", app_id=app_id)
        if app_id
        else visit.url("add", kind=None if kind == "push" else kind),
        back=visit.url("endpoint", app_id=app_id) if app_id else visit.url("home"),
    )


def _kind_asked_for(visit: Visit) -> str:
    """Return the kind of endpoint to add, from the query parameter `kind`.

    Return "push" if the parameter is missing, or names a kind that the portal does not offer.
    """
    kind = visit.page_request.query.last("kind")
    return kind if kind in plan_limits.offered_kinds(visit.settings) else "push"


def _matches_note(
    visit: Visit,
    stored: EndpointRecord | None,
    changes: Mapping[str, Any],
    problems: Mapping[str, str],
    form: Form,
) -> dict[str, Any]:
    """Return the note on how many recent events the endpoint would match after the changes."""
    names = [*_SELECTION, *field_choices.submitted_names(form)]
    if any(name in problems or form[name].errors for name in names):
        text = tr("Correct the event types or the filter to see how many events match.")
        return {"text": text, "is_warning": True}
    selection = {name: getattr(stored, name, None) for name in _SELECTION}
    changed = {name: changes[name] for name in _SELECTION if name in changes}
    selection |= clean_fields(visit.settings, changed, None)
    return edit_warnings.matches_note(
        visit, stored, selection["event_types"] or [], selection["filter"]
    )


def _save(
    visit: Visit, stored: EndpointRecord | None, changes: dict[str, Any], form_key: str
) -> str:
    """Update the `stored` endpoint, or add an endpoint if that is `None`. Return the app id."""
    if changes.get("notify_email"):
        changes["notify_language"] = current_language().tag
    if stored:
        saved, done = visit.service.update(stored.app_id, **changes), tr("Saved.")
    else:
        key = form_fields.creation_key(form_key, changes)
        saved = visit.service.create(idempotency_key=key, **changes)
        is_signed = guide(visit.settings, saved.format_name).signature != "none"
        next_step = tr("Configure your receiver with the endpoint's signing secret.")
        done = sentences(
            tr("The endpoint was added."), next_step if is_signed and saved.url else ""
        )
    warnings = edit_warnings.after_saving(visit, stored, saved)
    visit.flash(sentences(done, warnings), is_problem=bool(warnings))
    return saved.app_id
