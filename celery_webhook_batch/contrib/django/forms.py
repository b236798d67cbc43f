"""The endpoint form of the portal and the admin. It shows no stored credential."""

import json
import re
import uuid
from typing import Any, cast

from django import forms

from ...config.credentials import OAUTH2_KEYS
from ...hub.encryption import UNREADABLE
from ...hub.formats import format_choices
from ...hub.validation import cleaners
from .models import WebhookEndpoint
from .project import webhook_settings

_MASK = "***"
_OAUTH2_FIELDS = (*OAUTH2_KEYS, "audience", "params")


def masked(url: str) -> str:
    return re.sub(r"^(\w+://)[^/?#]*@", rf"\1{_MASK}@", url, flags=re.IGNORECASE)


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if value else ""


def _unmasked(typed: str, stored: str) -> str:
    if stored and typed == masked(stored):
        return stored
    if f"://{_MASK}@" in typed:
        raise forms.ValidationError(f"Type the user and password again in place of {_MASK}.")
    return typed


class EndpointForm(forms.ModelForm):  # type: ignore[type-arg]
    """`changes` has what this person changed. What another changed meanwhile stays as it is."""

    url = forms.CharField(label="URL", max_length=2048)
    event_types: forms.Field = forms.CharField(
        required=False, help_text="Such as order.paid, order.*. Leave it empty for all."
    )
    filter = forms.CharField(
        required=False,
        widget=forms.Textarea({"rows": 2}),
        help_text='Only events whose data has these values, as in {"shop.id": [7, 9]}. '
        "Leave it empty for all.",
    )
    format = forms.ChoiceField(
        required=False, help_text="What a request looks like, and how it is signed."
    )
    envelope = forms.TypedChoiceField(
        label="Requests",
        help_text="A format that has no batches always sends single events.",
        choices=[("True", "Batches: several events in each"), ("False", "Single events")],
        coerce=lambda text: text == "True",
        widget=forms.RadioSelect,
    )
    headers = forms.CharField(
        required=False,
        widget=forms.Textarea({"rows": 2}),
        help_text=f"One to a line, as in X-Api-Key: abc. {_MASK} keeps a stored value.",
    )
    token_url = forms.CharField(label="OAuth2 token URL", required=False)
    client_id = forms.CharField(label="OAuth2 client id", required=False)
    client_secret = forms.CharField(label="OAuth2 client secret", required=False)
    scope = forms.CharField(label="OAuth2 scope", required=False)
    audience = forms.CharField(label="OAuth2 audience", required=False)
    params = forms.CharField(
        label="Further OAuth2 parameters",
        required=False,
        widget=forms.Textarea({"rows": 2}),
        help_text=f"One to a line, as in tenant=acme. {_MASK} keeps a stored value.",
    )
    certificate = forms.CharField(
        label="Client certificate",
        required=False,
        widget=forms.Textarea({"rows": 3}),
        help_text=f"Paste it and its private key, as PEM. {_MASK} keeps the stored one.",
    )
    ca_cert = forms.CharField(
        label="CA certificate",
        required=False,
        widget=forms.Textarea({"rows": 3}),
        help_text="If the server's certificate is from a private authority, paste that as PEM.",
    )
    #: The same when a form is sent twice, so that it adds one endpoint.
    idempotency_key = forms.CharField(widget=forms.HiddenInput, required=False)
    #: What the form showed when it was opened.
    shown = forms.JSONField(widget=forms.HiddenInput, required=False)

    CREDENTIALS = (*_OAUTH2_FIELDS, "certificate", "ca_cert")

    class Meta:
        model = WebhookEndpoint
        fields = ["url", "description", "event_types", "filter", "format", "envelope"]
        fields += ["rate_limit", "notify_email", "headers", "ca_cert"]
        help_texts = {
            "rate_limit": "The most requests to send, such as 5/s or 100/m. Empty means no limit.",
            "notify_email": "It gets a mail when the endpoint starts failing, recovers, has events "
            "set aside or is disabled for failing.",
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.changes: dict[str, Any] = {}
        if field := self.fields.get("format"):
            cast(forms.ChoiceField, field).choices = list(self.formats().items())
        self.initial.update(self.stored_values(), idempotency_key=uuid.uuid4().hex)
        self._names = [name for name, field in self.fields.items() if not field.widget.is_hidden]
        self.initial["shown"] = {
            name: _text(self.fields[name].prepare_value(self[name].initial)) for name in self._names
        }

    def formats(self) -> dict[str, str]:
        return format_choices(webhook_settings(), self._format())

    def _format(self) -> str:
        return str(
            self.instance.format_name if self.instance.pk else webhook_settings().default_format
        )

    def stored_values(self) -> dict[str, Any]:
        stored = self.instance
        values = {
            "filter": as_json(stored.filter),
            "format": self._format(),
            "event_types": ", ".join(stored.event_types),
            "envelope": str(stored.envelope is not False),
        }
        if stored.is_unreadable:
            return {**values, "url": _MASK, "headers": ""}
        client = stored.oauth2 or {}
        params = dict(client.get("params", {}))
        audience = params.pop("audience") if isinstance(params.get("audience"), str) else ""
        return {
            **client,
            "audience": audience,
            "params": "\n".join(f"{name}={_MASK}" for name in params),
            "token_url": masked(client.get("token_url", "")),
            "client_secret": _MASK if client else "",
            "certificate": _MASK if stored.client_cert else "",
            "url": masked(stored.url),
            "headers": "\n".join(f"{name}: {_MASK}" for name in stored.headers),
            **values,
        }

    def clean_url(self) -> str:
        url: str = self.cleaned_data["url"]
        return url if self._is_untouched("url") else _unmasked(url, self.instance.url)

    def clean_format(self) -> str:
        return self.cleaned_data["format"] or self._format()

    def clean_headers(self) -> Any:
        if self._is_untouched("headers") or self.instance.is_unreadable:
            return {}
        stored, headers = {name.lower(): value for name, value in self.instance.headers.items()}, {}
        for line in filter(str.strip, self.cleaned_data["headers"].splitlines()):
            name, colon, value = map(str.strip, line.partition(":"))
            if not colon or (value == _MASK and name.lower() not in stored):
                raise forms.ValidationError("Write each header on a line, as Name: value.")
            headers[name] = stored[name.lower()] if value == _MASK else value
        return headers

    def clean_params(self) -> Any:
        if self._is_untouched("params") or self.instance.is_unreadable:
            return {}
        stored, params = (self.instance.oauth2 or {}).get("params", {}), dict[str, list[str]]()
        for line in filter(str.strip, self.cleaned_data["params"].splitlines()):
            name, equals, value = map(str.strip, line.partition("="))
            if not (name and equals) or (value == _MASK and name not in stored):
                raise forms.ValidationError("Write each parameter on a line, as name=value.")
            values = stored[name] if value == _MASK else value
            params.setdefault(name, []).extend(values if isinstance(values, list) else [values])
        return params

    def clean(self) -> dict[str, Any]:
        for name in self._names:
            if name not in self.cleaned_data:
                continue
            if self._is_untouched(name):
                self.cleaned_data[name] = getattr(self.instance, name, None)
            elif self.instance.pk and self._shown(name) != self.initial["shown"][name]:
                self.add_error(name, "Someone else has changed this. Open the page again.")
            else:
                self.changes[name] = self.cleaned_data[name]
        if self.instance.is_unreadable and self.changes:
            raise forms.ValidationError(f"Nothing was changed: {UNREADABLE}.")
        self._gather_credentials()
        return self.cleaned_data

    def _gather_credentials(self) -> None:
        """The form's fields for these are not the model's."""
        if typed := {key: self.changes.pop(key) for key in _OAUTH2_FIELDS if key in self.changes}:
            stored = self.instance.oauth2 or {}
            client = stored | typed
            params = dict(client.get("params", {}))
            audience = client.pop("audience", self.initial["audience"])
            if audience or self.initial["audience"]:
                params["audience"] = audience
            client["params"] = {name: value for name, value in params.items() if value}
            if "token_url" in typed:
                client["token_url"] = _unmasked(typed["token_url"], stored.get("token_url", ""))
            self._set("oauth2", client if any(client.values()) else None, "token_url", "OAuth2")
        if "certificate" in self.changes:
            self._set("client_cert", self.changes.pop("certificate"), "certificate", "It")

    def _set(self, name: str, value: object, field: str, subject: str) -> None:
        try:
            self.changes[name] = cleaners(webhook_settings())[name](value)
        except ValueError as error:
            self.add_error(field, f"{subject} {error}.")
        else:
            setattr(self.instance, name, self.changes[name])

    def _shown(self, name: str) -> Any:
        try:
            return json.loads(self.data["shown"])[name]
        except (KeyError, TypeError, ValueError):
            return self.initial["shown"][name]

    def _is_untouched(self, name: str) -> bool:
        return bool(self.instance.pk) and _text(self[name].data) == self._shown(name)


def _text(value: object) -> str:
    """A field's value, in one form whether it comes from the database or from a browser."""
    if isinstance(value, list):
        return str(sorted(value))
    return "" if value is None else " ".join(str(value).split())
