"""The portal's WTForms forms, and the conversion of their fields for the templates."""

import uuid
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import Any

import wtforms
from wtforms import (
    DateField,
    DateTimeLocalField,
    Field,
    Form,
    HiddenField,
    RadioField,
    SelectField,
    SelectMultipleField,
    StringField,
    TextAreaField,
)
from wtforms.validators import InputRequired, Optional, ValidationError
from wtforms.widgets import CheckboxInput

from ...base.language import current_language, tr, tr_later
from ...base.text import sentences
from ...config.catalogue import EventType, allows
from ...config.settings import Settings
from ...destinations import KINDS
from ...hub.endpoints.formats import Guide, format_choices, guide
from ...hub.endpoints.record import EndpointRecord
from ...hub.tenants.plans import touches
from ...hub.tenants.records import Plan
from .. import destination_fields, form_fields
from . import field_choices, plan_limits
from .page_request import MultiDict
from .wording import STATES, paragraphs_of


def build_form(
    fields: Mapping[str, Any], values: MultiDict | None, initial: Mapping[str, Any]
) -> Form:
    """Build a form with these fields, filled with the submitted `values` or else with `initial`.

    The form's class is built for each request, because its labels are in the request's language.
    """
    locales = [current_language().tag.partition("-")[0], "en"]  # For WTForms's own messages.
    form: Form = type("PortalForm", (Form,), dict(fields))(
        values or None, data=initial, meta={"locales": locales}
    )
    return form


def select_choices(labels: Mapping[str, str]) -> list[Any]:
    """Return the choices of a select field, given the label of each value.

    WTForms 3.3 wants `SelectChoice` objects. Python 3.10 can install only earlier versions of
    WTForms, which take pairs.
    """
    choice = getattr(wtforms, "SelectChoice", lambda *pair: pair)
    return [choice(value, label) for value, label in labels.items()]


def endpoint_form(
    settings: Settings,
    plan: Plan,
    stored: EndpointRecord | None,
    values: MultiDict,
    endpoint_kind: str,
) -> tuple[Form, dict[str, Any]]:
    """Return the form that adds or edits an endpoint, and the values that a fresh form would show.

    `values` is the submitted data, if any. If the application has a catalogue of event types, the
    types are checkboxes. The form offers only what the `plan` includes, or the endpoint has now.
    """
    texts = form_fields.initial_values(settings, stored)
    if stored and stored.url and not stored.is_unreadable:
        texts["url"] = form_fields.url_without_credentials(settings, stored)
        texts["token_url"] = form_fields.without_query(texts["token_url"])
    chosen, other_conditions = field_choices.split(settings, stored)
    texts["filter"] = form_fields.as_json(other_conditions)
    fields: dict[str, Any] = {}
    if endpoint_kind in KINDS:
        destination = destination_fields.masked(stored)
        for name, spec in KINDS[endpoint_kind].all_fields().items():
            texts[name] = destination.get(name, "")
            is_secret = name == destination_fields.SECRET
            attributes = form_fields.SECRET_INPUT if is_secret else {"autocomplete": "off"}
            fields[name] = StringField(
                tr(spec.label), description=tr(spec.help), render_kw=attributes
            )
    for event_type in settings.catalogue.values():
        is_offered = allows(plan.event_types, event_type.name) or event_type.name in chosen
        if event_type.changed_fields and is_offered:
            name = field_choices.PREFIX + event_type.name
            texts[name] = chosen.get(event_type.name, [])
            fields[name] = _watched_fields(event_type, texts[name])
    limits = {
        "event_types": plan_limits.types_text(plan),
        "rate_limit": plan_limits.rate_text(plan),
    }
    has_url = endpoint_kind == "push"
    for name in form_fields.names_for(endpoint_kind):
        label, help_text, rows = form_fields.FIELDS[name]
        kind: Any = TextAreaField if rows else StringField
        options: dict[str, Any] = {"render_kw": {"rows": rows}} if rows else {}
        if name == "url":
            options = {"validators": [InputRequired()], "render_kw": {"inputmode": "url"}}
        elif name == "client_secret":
            options = {"render_kw": form_fields.SECRET_INPUT}
        elif name == "format":
            choices = {
                key: format_label
                for key, format_label in format_choices(settings, texts["format"]).items()
                if key == texts["format"] or _suits(guide(settings, key), endpoint_kind)
            }
            kind, options = SelectField, {"choices": select_choices(choices)}
            help_text = help_text if has_url else tr_later("What an event looks like.")
        elif name == "envelope":
            choices = {value: tr(text) for value, text in form_fields.ENVELOPES.items()}
            kind, options = RadioField, {"choices": select_choices(choices)}
        elif name == "event_types" and settings.allowed_types:
            texts[name] = list(stored.event_types if stored else ())
            choices = _type_choices(settings, plan, texts[name], values.getlist(name))
            kind = SelectMultipleField
            options = {"choices": select_choices(choices), "option_widget": CheckboxInput()}
            help_text = tr_later("Tick none to get all, including types that are added later.")
        elif name == "notify_email" and endpoint_kind == "poll":
            help_text = tr_later(
                "This address gets a mail if the endpoint is disabled for not polling."
            )
        elif name == "rate_limit" and plan.rate_limit:
            help_text = tr_later(
                "The most requests to send, such as 5/s or 100/m. Empty means your plan's limit."
            )
        description = sentences(tr(help_text), limits.get(name, ""))
        fields[name] = kind(tr(label), description=description, **options)
    # A form that is sent twice has the same key, and so adds only one endpoint.
    hidden = {"idempotency_key": uuid.uuid4().hex, "shown": form_fields.fingerprints(texts)}
    fields |= {name: HiddenField() for name in hidden}
    return build_form(fields, values, texts | hidden), texts


def _suits(format_guide: Guide, endpoint_kind: str) -> bool:
    """Return whether a format makes sense for a kind of endpoint."""
    if endpoint_kind in KINDS and not format_guide.suits_a_destination:
        return False
    return endpoint_kind == "push" or format_guide.body != "chat"


def _watched_fields(event_type: EventType, chosen: Iterable[str]) -> Any:
    """Return a checkbox for each field whose changes an `updated` event type reports.

    A field in `chosen` gets a checkbox even if its changes are no longer reported.
    """
    labels = {field: field for field in event_type.changed_fields}
    for field in chosen:
        labels.setdefault(field, tr("{field} (its changes are no longer reported)", field=field))
    return SelectMultipleField(
        tr("Send {event_type} only if one of these fields changed", event_type=event_type.name),
        description=tr("Tick none to get every update. Other event types are not affected."),
        choices=select_choices(labels),
        option_widget=CheckboxInput(),
    )


def _type_choices(
    settings: Settings, plan: Plan, subscribed: list[str], submitted: list[str]
) -> dict[str, str]:
    """Return the label of each checkbox for an event type or a pattern.

    A type that the plan does not include has a checkbox in only two cases. One is that the endpoint
    already subscribes to it. The other is that it was ticked on a page that was opened before the
    plan changed. Saving that page then shows an error about the plan's limit.
    """
    labels = {pattern: pattern for pattern in subscribed} | {
        event_type.name: _type_label(event_type) for event_type in settings.catalogue.values()
    }
    return {
        name: label if is_included else tr("{name} (not in your plan)", name=name)
        for name, label in labels.items()
        if (is_included := touches(plan, name)) or name in (*subscribed, *submitted)
    }


def _type_label(event_type: EventType) -> str:
    """Return the label of a type's checkbox: its name, its summary and any deprecation."""
    name, texts = event_type.name, paragraphs_of(event_type)[:1]
    if event_type.deprecated:
        name, texts = tr("{name} (deprecated)", name=name), [*texts, tr(event_type.deprecated)]
    return f"{name}: {' '.join(texts)}" if texts else name


def period_form(values: MultiDict | None, since: datetime, now: datetime) -> Form:
    """Return the form that asks for the period whose events should be sent.

    `since` is the initial start. Both times are naive, and in the customer's time zone.
    """

    def refuse_the_future(form: Form, field: Field) -> None:
        if field.data and field.data > now:
            raise ValidationError(tr("Choose a time in the past."))

    def refuse_an_early_end(form: Form, field: Field) -> None:
        if field.data and form["since"].data and field.data < form["since"].data:
            raise ValidationError(tr("The period must not end before it starts."))

    formats = ["%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M", "%Y-%m-%d"]
    fields = {
        "since": DateTimeLocalField(
            tr("Since"), [InputRequired(), refuse_far_years, refuse_the_future], format=formats
        ),
        "until": DateTimeLocalField(
            tr("Until"),
            [Optional(), refuse_far_years, refuse_an_early_end],
            format=formats,
            description=tr("Leave this empty for all events until now."),
        ),
    }
    return build_form(fields, values, {"since": since})


def search_form(values: MultiDict, endpoint_names: Mapping[str, str] | None) -> Form:
    """Return the form that searches events.

    If `endpoint_names` is `None`, the form has no fields for the endpoint and the delivery state.
    """
    states = {state: tr(label) for state, label in STATES.items()}
    hint = {"placeholder": tr("An id, or words in the event"), "type": "search"}
    fields = {
        "text": StringField(tr("Search"), render_kw=hint),
        "endpoint": SelectField(
            tr("Endpoint"), choices=select_choices({"": tr("Any"), **(endpoint_names or {})})
        ),
        "state": SelectField(tr("State"), choices=select_choices({"": tr("Any"), **states})),
        "since": DateField(tr("Since"), [Optional(), refuse_far_years]),
    }
    if endpoint_names is None:
        del fields["endpoint"], fields["state"]
    return build_form(fields, values, {"endpoint": "", "state": ""})


def field_context(field: Any, problem: str | None = None) -> dict[str, Any]:
    """Return the context for `_field.html`. `problem` is shown if the field has no error itself."""
    errors = [*field.errors] or [*filter(None, [problem])]
    attributes = {"aria_describedby": f"{field.id}-help"} if field.description or errors else {}
    attributes |= {"aria_invalid": "true"} if errors else {}
    is_group = isinstance(field, RadioField | SelectMultipleField)
    return {
        "id": field.id,
        "label": field.label.text,
        "help": field.description,
        "errors": errors,
        "is_watched": False,
        "options": [{"input": option(), "label": option.label.text} for option in field]
        if is_group
        else [],
        "input": "" if is_group else field(**attributes),
    }


def error_summary(
    title: str, fields: Iterable[Mapping[str, Any]], other_problems: Iterable[str] = ()
) -> dict[str, Any] | None:
    """Return the value of `error_summary` for `_error_summary.html`, or `None` if all is well.

    The summary goes at the top of a page, and links to each field that has an error. `fields` are
    results of `field_context`. `other_problems` are the errors that belong to no field.
    """
    errors = [{"text": text} for text in other_problems] + [
        {"field_id": field["id"], "label": field["label"], "text": text}
        for field in fields
        for text in field["errors"]
    ]
    return {"title": title, "errors": errors} if errors else None


def refuse_far_years(form: Form, field: Field) -> None:
    if isinstance(field.data, date) and not 1971 <= field.data.year <= 9000:
        raise ValidationError(tr("The year must be from 1971 to 9000."))
