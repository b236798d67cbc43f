"""The endpoint form, which shows no stored credential."""

import json
import re
from typing import Any

from django import forms

from ..models import WebhookEndpoint


def _masked(url: str) -> str:
    return re.sub(r"^(\w+://)[^/?#]*@", r"\1***@", url)


class EndpointForm(forms.ModelForm):  # type: ignore[type-arg]
    event_types = forms.CharField(
        required=False,
        widget=forms.TextInput({"class": "vTextField"}),
        help_text="Such as order.paid, order.*. Leave empty for all.",
    )
    headers = forms.CharField(
        required=False,
        widget=forms.Textarea({"rows": 2}),
        help_text='JSON, such as {"Authorization": "Bearer …"}. Empty keeps them; {} removes them.',
    )

    class Meta:
        model = WebhookEndpoint
        fields = ["tenant", "url", "description", "event_types", "headers", "enabled"]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        stored = self.instance
        self.initial.update(headers="", event_types=", ".join(stored.event_types))
        if stored.url:
            self.initial["url"] = _masked(stored.url)

    def clean_url(self) -> str:
        url: str = self.cleaned_data["url"]
        if self.instance.url and url == _masked(self.instance.url):
            return str(self.instance.url)
        if "://***@" in url:
            raise forms.ValidationError("Type the user and password again in place of ***.")
        return url

    def clean_event_types(self) -> list[str]:
        return list(self.cleaned_data["event_types"].replace(",", " ").split())

    def clean_headers(self) -> Any:
        if not self.cleaned_data["headers"]:
            return self.instance.headers
        try:
            headers = json.loads(self.cleaned_data["headers"])
        except ValueError:
            headers = None
        if not isinstance(headers, dict):
            raise forms.ValidationError("Enter valid JSON: an object from names to values.")
        return headers
