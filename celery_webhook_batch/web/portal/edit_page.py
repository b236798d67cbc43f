"""The portal's page that adds or edits an endpoint."""

from typing import Any

from ...base.language import current_language, tr
from ...base.text import sentences
from ...hub.endpoints.formats import guide
from ...hub.endpoints.record import EndpointRecord
from ...hub.endpoints.validation import clean_fields
from ...hub.errors import InvalidEndpoint, LimitReached
from .. import form_fields
from ..http_messages import WebResponse
from . import forms
from .visit import Visit


def edit(visit: Visit, app_id: str | None = None) -> WebResponse:
    """Show or save the form that edits an endpoint. With no `app_id`, the form adds an endpoint."""
    stored = visit.service.readable_endpoint(app_id) if app_id else None
    polls = stored.polls if stored else _asks_to_poll(visit)
    form, current = forms.endpoint_form(
        visit.settings, stored, visit.page_request.form, polls=polls
    )
    problems: dict[str, str] = {}
    if visit.page_request.is_post:
        form.validate()
        typed = {
            name: form[name].data
            for name in form_fields.FIELDS
            if name in form and not form[name].errors
        }
        changes, problems = form_fields.parse_edit(
            visit.settings, stored, typed, current=current, shown=form["shown"].data
        )
        changes |= {"kind": "poll"} if polls and not stored else {}
        try:
            if not (problems or form.errors):
                saved_id = _save(visit, stored, changes, form["idempotency_key"].data)
                return visit.redirect(visit.url("endpoint", app_id=saved_id))
            # Validate the other fields too, so that the page shows all errors at once.
            clean_fields(visit.settings, changes, None)
        except InvalidEndpoint as error:
            problems = error.problems | problems
        except LimitReached as error:
            problems[""] = str(error)
    basic, credentials = (
        [forms.field_context(form[name], problems.get(name)) for name in names if name in form]
        for names in (form_fields.BASIC, form_fields.CREDENTIALS)
    )
    return visit.render(
        "edit",
        422 if visit.page_request.is_post else 200,
        title=tr("Edit the endpoint") if stored else tr("Add an endpoint"),
        problems=[text for name, text in problems.items() if name not in form],
        polls=polls,
        has_problems=visit.page_request.is_post,
        fields=basic,
        credentials=credentials,
        shows_credentials=any(form[field["id"]].data or field["errors"] for field in credentials),
        hidden=[form[name]() for name in ("idempotency_key", "shown")],
        back=visit.url("endpoint", app_id=app_id) if app_id else visit.url("home"),
    )


def _asks_to_poll(visit: Visit) -> bool:
    """Return whether the request is for the form that adds a polling endpoint.

    A polling endpoint fetches its events from the API. The form is therefore offered only if the
    setting `api_url` is set.
    """
    return visit.page_request.query.last("kind") == "poll" and bool(visit.settings.api_url)


def _save(
    visit: Visit, stored: EndpointRecord | None, changes: dict[str, Any], form_key: str
) -> str:
    """Update the `stored` endpoint, or add an endpoint if that is `None`. Return the app id."""
    if changes.get("notify_email"):
        changes["notify_language"] = current_language().tag
    if stored:
        visit.service.update(stored.app_id, **changes)
        visit.flash(tr("Saved."))
        return stored.app_id
    added = visit.service.create(
        idempotency_key=form_fields.creation_key(form_key, changes), **changes
    )
    is_signed = guide(visit.settings, added.format_name).signature != "none"
    next_step = (
        tr("Configure your receiver with the endpoint's signing secret.")
        if is_signed and not added.polls
        else ""
    )
    visit.flash(sentences(tr("The endpoint was added."), next_step))
    return added.app_id
