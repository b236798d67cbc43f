"""The admin's endpoint form, which includes the options that only staff may set."""

import uuid
from typing import Any, cast

from django import forms

from ....destinations import KINDS
from ....hub.endpoints.formats import format_choices, guide
from ....hub.endpoints.record import NO_TENANT, EndpointFacts
from ....hub.tenants.service import STAFF_OPTIONS
from ....web import destination_fields, form_fields
from ..models import WebhookEndpoint
from ..project import webhook_settings

_EMPTY_HELP = "Leave empty to use the project's setting."
_DESTINATION_OPTIONS = [name for name in STAFF_OPTIONS if name != "success_statuses"]
_KIND_LABELS = {"push": "Push: requests are sent to its URL", "poll": "Poll: it has no URL"}


def names_for(kind: str | None) -> list[str]:
    """Return the names of the admin form's fields for a kind of endpoint, such as "poll".

    They include both the fields that customers can set and the options that only staff can set.
    """
    options = {"poll": [], **dict.fromkeys(KINDS, _DESTINATION_OPTIONS)}.get(kind or "")
    return [*form_fields.names_for(kind), *(STAFF_OPTIONS if options is None else options)]


def has_destination_field(stored: EndpointFacts | None) -> bool:
    return stored.has_destination if stored else bool(webhook_settings().destinations)


def _text_field(name: str) -> forms.CharField:
    label, help_text, rows = form_fields.FIELDS[name]
    attributes = form_fields.SECRET_INPUT if name == "client_secret" else {"class": "vTextField"}
    widget = forms.Textarea({"rows": rows}) if rows else forms.TextInput(attributes)
    return forms.CharField(label=label, help_text=help_text, widget=widget, required=False)


def _choice_field(name: str, **options: Any) -> forms.ChoiceField:
    label, help_text, _ = form_fields.FIELDS[name]
    return forms.ChoiceField(label=label, help_text=help_text, **options)


class StaffEndpointForm(forms.ModelForm):  # type: ignore[type-arg]
    """The admin's form for adding or editing an endpoint.

    After validation, `changes` holds only the fields that this user changed. Saving just those
    keeps any edit that someone else made while the form was open.
    """

    url = _text_field("url")
    description = _text_field("description")
    event_types = _text_field("event_types")
    filter = _text_field("filter")
    rate_limit = _text_field("rate_limit")
    notify_email = _text_field("notify_email")
    headers = _text_field("headers")
    token_url = _text_field("token_url")
    client_id = _text_field("client_id")
    client_secret = _text_field("client_secret")
    scope = _text_field("scope")
    audience = _text_field("audience")
    params = _text_field("params")
    client_cert = _text_field("client_cert")
    ca_cert = _text_field("ca_cert")
    format = _choice_field("format", required=False)
    envelope = _choice_field(
        "envelope", choices=list(form_fields.ENVELOPES.items()), widget=forms.RadioSelect
    )
    success_statuses = forms.CharField(
        required=False,
        help_text=f"Statuses besides 2xx that mean delivered, such as 302, 304. {_EMPTY_HELP}",
    )
    metadata = forms.CharField(
        required=False,
        widget=forms.Textarea({"rows": 2}),
        help_text="A JSON object of your own. The customer does not see it.",
    )
    all_tenants = forms.BooleanField(
        required=False,
        help_text="It gets every tenant's events, and no customer sees it. "
        f"Its own tenant can be {NO_TENANT}.",
    )
    staff_owned = forms.BooleanField(
        label="Owned by staff",
        required=False,
        help_text="The customer sees it without its credentials, and cannot change or delete it. "
        "It does not count toward their plan.",
    )
    kind = forms.ChoiceField(required=False)
    destination = forms.CharField(
        required=False,
        widget=forms.Textarea({"rows": 3}),
        help_text="For a queue, a bucket or a bus, in place of a URL: a JSON object with its keys, "
        "and role_arn or an access key. The console shows the policies that a role needs.",
    )
    #: Stays the same if the form is submitted twice, so that only one endpoint is added.
    idempotency_key = forms.CharField(widget=forms.HiddenInput, required=False)
    #: Fingerprints of the values that the form first showed, to tell which ones the user edited.
    shown = forms.CharField(widget=forms.HiddenInput, required=False)

    #: Why saving these same values has just failed, if it has.
    save_error: str | None = None

    class Meta:
        model = WebhookEndpoint
        fields = [*form_fields.BASIC, "client_cert", "ca_cert"]
        help_texts = {
            "max_events": f"The most events in one request. {_EMPTY_HELP}",
            "max_bytes": f"The largest body of a request, in bytes. {_EMPTY_HELP}",
            "concurrency": "The most requests at once. Above 1, only events with the same "
            f"ordering key keep their order. {_EMPTY_HELP}",
            "set_aside_after": "After this many seconds, an event that the endpoint refuses is "
            f"set aside, and later ones go on. {_EMPTY_HELP}",
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        settings, endpoint = webhook_settings(), self.instance
        self.changes: dict[str, Any] = {}
        self._stored = endpoint.record if endpoint.pk else None
        for name in ("all_tenants", "kind") if self._stored else ():  # These cannot be edited.
            self.fields.pop(name, None)
        if self._stored:
            for name in {*form_fields.FIELDS, *STAFF_OPTIONS} - {*names_for(self._stored.kind)}:
                self.fields.pop(name, None)
        elif field := self.fields.get("kind"):
            labels = {name: KINDS[name].label for name in settings.destinations}
            cast(forms.ChoiceField, field).choices = list((_KIND_LABELS | labels).items())
        if not has_destination_field(self._stored):
            self.fields.pop("destination", None)
        self.initial.update(
            form_fields.initial_values(settings, self._stored),
            success_statuses=", ".join(map(str, endpoint.success_statuses or ())),
            metadata=form_fields.as_json(endpoint.metadata),
            destination=form_fields.as_json(destination_fields.masked(self._stored)),
            staff_owned=bool(endpoint.staff_owned),
            idempotency_key=uuid.uuid4().hex,
        )
        if field := self.fields.get("format"):
            choices = format_choices(settings, self.initial["format"])
            choices |= {name: guide(settings, name).label for name in settings.all_formats}
            cast(forms.ChoiceField, field).choices = list(choices.items())
        self._current = {
            bound_field.name: bound_field.initial for bound_field in self.visible_fields()
        }
        self.initial["shown"] = form_fields.fingerprints(self._current)

    def clean_format(self) -> str:
        return str(self.cleaned_data["format"] or self.initial["format"])

    def clean_success_statuses(self) -> str | None:
        return str(self.cleaned_data["success_statuses"]).strip("[]") or None

    def clean(self) -> dict[str, Any]:
        cleaned = self.cleaned_data
        typed = {name: cleaned[name] for name in self._current if name in cleaned}
        self.changes, problems = form_fields.parse_edit(
            webhook_settings(),
            self._stored,
            typed,
            current=self._current,
            shown=cleaned.get("shown", ""),
        )
        # Give the model's validation the values as they would be stored.
        for name in typed:
            cleaned[name] = self.changes.get(name, getattr(self.instance, name, None))
        self.instance.oauth2 = self.changes.get("oauth2", self.instance.oauth2)
        self.instance.destination = self.changes.get("destination", self.instance.destination)
        for name, text in (
            problems | {"": self.save_error} if self.save_error else problems
        ).items():
            self.add_error(name or None, text)
        return cleaned
