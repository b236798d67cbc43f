"""Converts an endpoint to the values of an edit form, and a submitted form back to changes.

The portal and the admin both use this module. A form never shows a stored password, header value,
client secret or key. Only the fields that the person edited are saved, so a change that someone
else made to another field meanwhile is kept.
"""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ..base.language import tr, tr_later
from ..config.credentials import OAUTH2_KEYS
from ..config.settings import Settings
from ..config.urls import parse_url
from ..destinations import KINDS
from ..formats import chat
from ..hub.endpoints.encryption import UNREADABLE
from ..hub.endpoints.formats import default_envelope, guide
from ..hub.endpoints.record import EndpointRecord
from ..hub.endpoints.validation import cleaners, problem_with
from ..hub.records import digest
from . import destination_fields, hidden_credentials
from .destination_fields import MASK as MASK


class FieldSpec(NamedTuple):
    """The label, help text and size of a form field, independent of any form library."""

    label: str
    help: str = ""
    #: The height of the text area. 0 means a single-line input.
    rows: int = 0


BASIC = {
    "url": FieldSpec(tr_later("URL")),
    "description": FieldSpec(tr_later("Description")),
    "event_types": FieldSpec(
        tr_later("Event types"), tr_later("Such as order.paid, order.*. Leave it empty for all.")
    ),
    "filter": FieldSpec(
        tr_later("Filter"),
        tr_later(
            'Only events whose data has these values, as in {"shop.id": [7, 9]}. '
            "Leave it empty for all."
        ),
        rows=2,
    ),
    "format": FieldSpec(
        tr_later("Format"), tr_later("What a request looks like, and how it is signed.")
    ),
    "envelope": FieldSpec(
        tr_later("Requests"), tr_later("A format that has no batches always sends single events.")
    ),
    "rate_limit": FieldSpec(
        tr_later("Rate limit"),
        tr_later("The most requests to send, such as 5/s or 100/m. Empty means no limit."),
    ),
    "notify_email": FieldSpec(
        tr_later("Address for notices"),
        tr_later(
            "This address gets a mail when the endpoint starts failing, recovers, has events set "
            "aside or is disabled for failing."
        ),
    ),
    "headers": FieldSpec(
        tr_later("Headers"),
        tr_later(
            "One header on each line, as in X-Api-Key: abc. Leave *** in place to keep a stored "
            "value."
        ),
        rows=2,
    ),
}
CREDENTIALS = {
    "token_url": FieldSpec(tr_later("OAuth2 token URL")),
    "client_id": FieldSpec(tr_later("OAuth2 client id")),
    "client_secret": FieldSpec(tr_later("OAuth2 client secret")),
    "scope": FieldSpec(tr_later("OAuth2 scope")),
    "audience": FieldSpec(tr_later("OAuth2 audience")),
    "params": FieldSpec(
        tr_later("Further OAuth2 parameters"),
        tr_later(
            "One parameter on each line, as in tenant=acme. Leave *** in place to keep a stored "
            "value."
        ),
        rows=2,
    ),
    "client_cert": FieldSpec(
        tr_later("Client certificate"),
        tr_later(
            "Paste the certificate and its private key, as PEM. Leave *** in place to keep the "
            "stored certificate."
        ),
        rows=3,
    ),
    "ca_cert": FieldSpec(
        tr_later("CA certificate"),
        tr_later(
            "If your server's certificate is from a private authority, paste the authority's "
            "certificate as PEM."
        ),
        rows=3,
    ),
}
FIELDS = BASIC | CREDENTIALS
#: The HTML attributes that keep a typed secret off the screen and out of the browser's form
#: history. A password field would invite password managers to overwrite the value with a login.
SECRET_INPUT = {"class": "concealed", "autocomplete": "off", "spellcheck": "false"}
#: The fields that every kind of endpoint has.
_FOR_ALL_KINDS = ("description", "event_types", "filter", "format", "notify_email")
_BY_FORMAT = "default"
ENVELOPES = {
    _BY_FORMAT: tr_later("The format's default: single events for CloudEvents, otherwise batches"),
    "True": tr_later("Batches: several events in each"),
    "False": tr_later("Single events"),
}
_OAUTH2_FIELDS = (*OAUTH2_KEYS, "audience", "params")
#: For each of an endpoint's hidden credentials, the form's fields that hold it.
_HIDING_FIELDS = {"headers": ["headers"], "oauth2": ["client_secret", "params"]}


class Edit(NamedTuple):
    """The changes that a submitted form asks for, and the errors in the form."""

    #: The new values, by the name of the endpoint's field.
    changes: dict[str, Any]
    #: An error message for each form field that is wrong. The key "" is for the form as a whole.
    problems: dict[str, str]


def names_for(kind: str | None) -> list[str]:
    """Return the names of the form fields that apply to a kind of endpoint, such as "poll"."""
    if kind in (None, "push"):
        return list(FIELDS)
    return [
        name
        for name in FIELDS
        if name in _FOR_ALL_KINDS or (name == "rate_limit" and kind in KINDS)
    ]


def masked(url: str) -> str:
    """Return the URL with `***` in place of any user name and password."""
    return re.sub(r"^(\w+://)[^/?#]*@", rf"\1{MASK}@", url, flags=re.IGNORECASE)


def without_query(url: str) -> str:
    """Return the URL with `***` in place of its query and fragment, which may hold a token."""
    return re.sub(r"[?#].*", f"?{MASK}", url, flags=re.DOTALL)


def url_without_credentials(settings: Settings, endpoint: EndpointRecord) -> str:
    """Return the endpoint's URL with `***` in place of its user, password and query string.

    If the path itself is a secret, as with a chat service, everything after the origin is masked.
    """
    if has_secret_path(settings, endpoint):
        return f"{endpoint.origin}/{MASK}"
    return without_query(masked(endpoint.url))


def has_mask(value: str) -> bool:
    """Return whether a submitted value still has the `***` that hid part of the stored value."""
    return bool(re.search(r"(^|[/?])\*\*\*|\*\*\*$", value.strip()))


def creation_key(form_key: str, changes: Mapping[str, Any]) -> str:
    """Return the idempotency key for adding an endpoint, or "" if `form_key` is empty.

    The key is a digest of `form_key`, which identifies the opened form, and of the submitted
    values. Submitting a form twice therefore adds one endpoint, unless the user changed a value in
    between.
    """
    return form_key and digest(form_key, repr(sorted(changes.items())))


def has_secret_path(settings: Settings, endpoint: EndpointRecord) -> bool:
    """Return whether the path of the endpoint's URL is a credential, and so must not be shown.

    That is true of a chat service, a REST hook and any format without a signature, because anyone
    who has such a URL can post to it.
    """
    is_a_chat = any(endpoint.host_of_url in hosts for hosts in chat.HOSTS.values())
    is_unsigned = guide(settings, endpoint.format_name).signature == "none"
    return bool(is_a_chat or is_unsigned or endpoint.is_rest_hook)


def as_json(value: object) -> str:
    """Return the value as JSON, or "" if the value is empty."""
    return json.dumps(value, ensure_ascii=False) if value else ""


def initial_values(settings: Settings, stored: EndpointRecord | None) -> dict[str, Any]:
    """Return the values that the form shows when it is opened, with credentials masked.

    `stored` is `None` on the form that adds an endpoint.
    """
    texts = dict.fromkeys(FIELDS, "") | {"format": settings.default_format, "envelope": _BY_FORMAT}
    if stored is None:
        return texts
    if (envelope := stored.envelope is not False) != default_envelope(settings, stored.format_name):
        texts["envelope"] = str(envelope)
    plain = ("description", "rate_limit", "notify_email", "ca_cert")
    texts |= {name: getattr(stored, name) or "" for name in plain} | {
        "filter": as_json(stored.filter),
        "format": stored.format_name,
        "event_types": ", ".join(stored.event_types),
    }
    if stored.is_unreadable:
        return texts | {"url": MASK}
    client = stored.oauth2 or {}
    params = dict(client.get("params", {}))
    return texts | {
        "url": masked(stored.url),
        "headers": "\n".join(f"{name}: {MASK}" for name in stored.headers),
        "token_url": masked(client.get("token_url", "")),
        "client_id": client.get("client_id", ""),
        "client_secret": MASK if client else "",
        "scope": client.get("scope", ""),
        "audience": params.pop("audience") if isinstance(params.get("audience"), str) else "",
        "params": "\n".join(f"{name}={MASK}" for name in params),
        "client_cert": MASK if stored.client_cert else "",
    }


def fingerprints(texts: Mapping[str, Any]) -> str:
    """Return a digest of each field's value, as JSON for a hidden field of the form.

    When the form is submitted, the digests tell which values it showed when it was opened.
    """
    return json.dumps({name: _fingerprint(text) for name, text in texts.items()})


def parse_edit(
    settings: Settings,
    stored: EndpointRecord | None,
    typed: Mapping[str, Any],
    *,
    current: Mapping[str, Any],
    shown: str,
) -> Edit:
    """Return the changes that a submitted form makes to an endpoint, and the errors in the form.

    `typed` has the submitted values. `current` has the values that the form would show if it were
    opened now. `shown` is a hidden field with digests of the values that the form showed when it
    was opened. `stored` is `None` for a new endpoint.

    A field that the user did not edit keeps its stored value. Editing a field is an error if
    someone else has changed that field since the form was opened.
    """
    edit = Edit({}, {})
    current_digests, shown_digests = json.loads(fingerprints(current)), {}
    with suppress(TypeError, ValueError, RecursionError):
        shown_digests = dict(json.loads(shown))
    for name, text in typed.items():
        if stored and _fingerprint(text) == shown_digests.get(name, current_digests[name]):
            continue
        if stored and shown_digests.get(name, current_digests[name]) != current_digests[name]:
            edit.problems[name] = tr("Someone else has changed this. Open the page again.")
        elif stored and stored.is_unreadable:
            edit.problems[""] = f"Nothing was changed: {UNREADABLE}."
        else:
            try:
                edit.changes[name] = _PARSERS[name](text, stored) if name in _PARSERS else text
            except ValueError as error:
                edit.problems[name] = str(error)
    texts_to_save = {**current, **{name: typed[name] for name in edit.changes}}
    _merge_oauth2_fields(settings, stored, edit)
    for credential in hidden_credentials.to_enter_again(stored, edit.changes):
        for name in _HIDING_FIELDS[credential]:
            if any(map(has_mask, texts_to_save[name].splitlines())):
                edit.problems.setdefault(name, tr(hidden_credentials.ENTER_AGAIN))
    if "envelope" in typed and edit.changes.keys() & {"format", "envelope"}:
        # The choice between batches and single events applies to a new format too, even if the
        # person did not touch that choice.
        choice = edit.changes.get("envelope", current["envelope"])
        by_format = default_envelope(settings, edit.changes.get("format", current["format"]))
        edit.changes["envelope"] = by_format if choice == _BY_FORMAT else str(choice) == "True"
    return edit


def _fingerprint(value: object) -> str:
    """Return a short digest of a form field's value, to detect whether the value has changed.

    A browser may submit an untouched value in another form. The digest therefore ignores the amount
    of whitespace, the order of a list, and the difference between 1 and 1.0.
    """
    if isinstance(value, list):
        value = sorted(value)
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    return digest("" if value is None else " ".join(str(value).split()))[:12]


def _reject_mask(typed: str) -> str:
    """Return the submitted text, or raise `ValueError` if it contains the mask `***`.

    The form shows `***` in place of a stored credential, and the mask must not be saved as a value.
    """
    if f"://{MASK}@" in typed:
        raise ValueError(tr("Type the user and password again in place of ***."))
    if has_mask(typed):
        raise ValueError(tr("Give the whole value in place of ***."))
    return typed


def _parse_url(typed: str, stored_url: str) -> str:
    """Return a submitted URL, with the stored query string in place of a trailing `?***`.

    The query string is restored only if the URL has the same origin as the stored URL.
    """
    start, _, query = typed.strip().partition("?")
    with suppress(ValueError):
        if query == MASK and parse_url(start).origin == parse_url(stored_url).origin:
            typed = f"{start}?{stored_url.partition('?')[2] or MASK}"
    return _reject_mask(typed)


def _parse_headers(typed: str, endpoint: EndpointRecord | None) -> dict[str, str]:
    """Parse lines of "Name: value". The value `***` keeps the endpoint's stored value."""
    stored = {name.lower(): value for name, value in (endpoint.headers if endpoint else {}).items()}
    headers = {}
    for line in filter(str.strip, typed.splitlines()):
        name, colon, value = map(str.strip, line.partition(":"))
        if not colon or (value == MASK and name.lower() not in stored):
            raise ValueError(tr("Write each header on a line, as Name: value."))
        headers[name] = stored[name.lower()] if value == MASK else _reject_mask(value)
    return headers


def _parse_params(typed: str, endpoint: EndpointRecord | None) -> dict[str, list[str]]:
    """Parse lines of "name=value" as OAuth2 parameters. The value `***` keeps the stored value."""
    stored, params = _oauth2_of(endpoint).get("params", {}), dict[str, list[str]]()
    for line in filter(str.strip, typed.splitlines()):
        name, equals, value = map(str.strip, line.partition("="))
        if not (name and equals) or (value == MASK and name not in stored):
            raise ValueError(tr("Write each parameter on a line, as name=value."))
        values = stored[name] if value == MASK else _reject_mask(value)
        params.setdefault(name, []).extend(values if isinstance(values, list) else [values])
    return params


_PARSERS: dict[str, Callable[[Any, EndpointRecord | None], Any]] = {
    "url": lambda typed, stored: _parse_url(typed, stored.url if stored else ""),
    "token_url": lambda typed, stored: _parse_url(typed, _oauth2_of(stored).get("token_url", "")),
    "client_secret": lambda typed, _: _reject_mask(typed),
    "headers": _parse_headers,
    "destination": destination_fields.parse_json,
    "params": _parse_params,
}


def _oauth2_of(endpoint: EndpointRecord | None) -> dict[str, Any]:
    return (endpoint.oauth2 if endpoint else None) or {}


def _merge_oauth2_fields(settings: Settings, stored: EndpointRecord | None, edit: Edit) -> None:
    """Replace the separate OAuth2 fields in `edit.changes` with the endpoint's one `oauth2` value.

    If the combined value is invalid, add an error to `edit.problems` instead.
    """
    typed = {name: edit.changes.pop(name) for name in _OAUTH2_FIELDS if name in edit.changes}
    if not typed or edit.problems.keys() & _OAUTH2_FIELDS:
        return
    client = _oauth2_of(stored) | typed
    shown_audience = initial_values(settings, stored)["audience"]
    params = dict(client.get("params", {}))
    if (audience := client.pop("audience", shown_audience)) or shown_audience:
        params["audience"] = audience
    client["params"] = {name: value for name, value in params.items() if value}
    try:
        edit.changes["oauth2"] = cleaners(settings)["oauth2"](any(client.values()) and client)
    except ValueError as error:
        edit.problems["token_url"] = problem_with("oauth2", error)
