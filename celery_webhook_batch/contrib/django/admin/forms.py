"""The endpoint form as staff get it, with the options."""

from typing import Any

from django import forms

from ..forms import EndpointForm

_FOLLOWS = "Empty follows the setting."


class StaffEndpointForm(EndpointForm):
    success_statuses = forms.CharField(
        required=False,
        help_text=f"Statuses besides 2xx that mean delivered, such as 302, 304. {_FOLLOWS}",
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

    def stored_values(self) -> dict[str, Any]:
        statuses = ", ".join(map(str, self.instance.success_statuses or ()))
        return super().stored_values() | {"success_statuses": statuses}

    def clean_success_statuses(self) -> str | None:
        return str(self.cleaned_data["success_statuses"]).strip("[]") or None
