"""The portal's forms."""

from typing import Any

from django import forms

from ....config.catalogue import EventType
from ..forms import EndpointForm
from ..models import Delivery, WebhookEndpoint
from ..project import webhook_settings
from ..validation import refuse_far_years


def event_types() -> list[EventType]:
    return list((webhook_settings().event_types or {}).values())


class PortalEndpointForm(EndpointForm):
    """With a catalogue, the types are ticked."""

    def stored_values(self) -> dict[str, Any]:
        values, own = super().stored_values(), list(self.instance.event_types)
        if catalogue := event_types():
            labels = {
                one.name: f"{one.name}: {one.description}" if one.description else one.name
                for one in catalogue
            }
            self.fields["event_types"] = forms.MultipleChoiceField(
                choices=list({**{name: name for name in own}, **labels}.items()),
                required=False,
                widget=forms.CheckboxSelectMultiple,
                help_text="Tick none to get all, including types that are added later.",
            )
            values["event_types"] = own
        return values


class RecoverForm(forms.Form):
    since = forms.DateTimeField(
        validators=[refuse_far_years],
        widget=forms.DateTimeInput({"type": "datetime-local"}, "%Y-%m-%dT%H:%M"),
    )
    everything = forms.BooleanField(label="Also those that were delivered", required=False)


class SearchForm(forms.Form):
    text = forms.CharField(label="Search", required=False, max_length=500)
    endpoint = forms.ChoiceField()
    state = forms.ChoiceField(choices=[("", "Any"), *Delivery.State.choices], required=False)
    since = forms.DateTimeField(
        required=False, validators=[refuse_far_years], widget=forms.DateInput({"type": "date"})
    )
    #: The id of the last event of the page before.
    before = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, data: Any, endpoints: list[WebhookEndpoint]) -> None:
        super().__init__(data)
        choices = [("", "Any"), *((one.app_id, one.label) for one in endpoints)]
        self.fields["endpoint"] = forms.ChoiceField(choices=choices, required=False)
        self.fields["text"].widget.attrs["placeholder"] = "An id, or words in the event"
