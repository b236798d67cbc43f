"""The endpoint form as staff get it, with the options."""

from typing import Any

from django import forms

from ....hub.endpoint_record import NO_TENANT
from ....hub.formats import guide
from ..forms import EndpointForm, as_json
from ..project import webhook_settings

_FOLLOWS = "Empty follows the setting."


class StaffEndpointForm(EndpointForm):
    success_statuses = forms.CharField(
        required=False,
        help_text=f"Statuses besides 2xx that mean delivered, such as 302, 304. {_FOLLOWS}",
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

    class Meta(EndpointForm.Meta):
        help_texts = EndpointForm.Meta.help_texts | {
            "max_events": f"The most events in one request. {_FOLLOWS}",
            "max_bytes": f"The largest body of a request, in bytes. {_FOLLOWS}",
            "concurrency": "The most requests at once. Above 1, only events with the same "
            f"ordering key keep their order. {_FOLLOWS}",
            "set_aside_after": "After this many seconds, an event that the endpoint refuses is "
            f"set aside, and later ones go on. {_FOLLOWS}",
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:  # It cannot change.
            self.fields.pop("all_tenants", None)

    def formats(self) -> dict[str, str]:
        settings = webhook_settings()
        return super().formats() | {one: guide(settings, one).label for one in settings.all_formats}

    def stored_values(self) -> dict[str, Any]:
        statuses = ", ".join(map(str, self.instance.success_statuses or ()))
        return super().stored_values() | {
            "success_statuses": statuses,
            "metadata": as_json(self.instance.metadata),
        }

    def clean_success_statuses(self) -> str | None:
        return str(self.cleaned_data["success_statuses"]).strip("[]") or None
