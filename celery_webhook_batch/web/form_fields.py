"""An endpoint as the texts of a form, and those texts as changes. For the portal and the admin.

No stored password, header value, client secret or key is shown. Only what a person changed is
changed: what someone else changed meanwhile stays as it is.
"""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ..base.language import tr, tr_later
from ..config.credentials import OAUTH2_KEYS
from ..config.settings import Settings
from ..formats import chat
from ..hub.endpoints.encryption import UNREADABLE
from ..hub.endpoints.formats import default_envelope, guide
from ..hub.endpoints.record import EndpointRecord
from ..hub.endpoints.validation import cleaners, problem_with
from ..hub.records import digest

MASK = "***"


class Field(NamedTuple):
    label: str
    help: str = ""
    #: Of its box, if it takes several lines.
    rows: int = 0


USUAL = {
    "url": Field(tr_later("URL")),
    "description": Field(tr_later("Description")),
    "event_types": Field(
        tr_later("Event types"), tr_later("Such as order.paid, order.*. Leave it empty for all.")
    ),
    "filter": Field(
        tr_later("Filter"),
        tr_later(
            'Only events whose data has these values, as in {"shop.id": [7, 9]}. '
            "Leave it empty for all."
        ),
        rows=2,
    ),
    "format": Field(
        tr_later("Format"), tr_later("What a request looks like, and how it is signed.")
    ),
    "envelope": Field(
        tr_later("Requests"), tr_later("A format that has no batches always sends single events.")
    ),
    "rate_limit": Field(
        tr_later("Rate limit"),
        tr_later("The most requests to send, such as 5/s or 100/m. Empty means no limit."),
    ),
    "notify_email": Field(
        tr_later("Address for notices"),
        tr_later(
            "It gets a mail when the endpoint starts failing, recovers, has events set aside or "
            "is disabled for failing."
        ),
    ),
    "headers": Field(
        tr_later("Headers"),
        tr_later("One to a line, as in X-Api-Key: abc. *** keeps a stored value."),
        rows=2,
    ),
}
CREDENTIALS = {
    "token_url": Field(tr_later("OAuth2 token URL")),
    "client_id": Field(tr_later("OAuth2 client id")),
    "client_secret": Field(tr_later("OAuth2 client secret")),
    "scope": Field(tr_later("OAuth2 scope")),
    "audience": Field(tr_later("OAuth2 audience")),
    "params": Field(
        tr_later("Further OAuth2 parameters"),
        tr_later("One to a line, as in tenant=acme. *** keeps a stored value."),
        rows=2,
    ),
    "client_cert": Field(
        tr_later("Client certificate"),
        tr_later("Paste it and its private key, as PEM. *** keeps the stored one."),
        rows=3,
    ),
    "ca_cert": Field(
        tr_later("CA certificate"),
        tr_later("If the server's certificate is from a private authority, paste that as PEM."),
        rows=3,
    ),
}
FIELDS = USUAL | CREDENTIALS
#: Those that an endpoint has if it polls.
FOR_POLLING = ("description", "event_types", "filter", "format", "notify_email")
_BY_FORMAT = "default"
ENVELOPES = {
    _BY_FORMAT: tr_later("The format's default: single events for CloudEvents, otherwise batches"),
    "True": tr_later("Batches: several events in each"),
    "False": tr_later("Single events"),
}
_OAUTH2_FIELDS = (*OAUTH2_KEYS, "audience", "params")


class Edit(NamedTuple):
    #: By the endpoint's fields.
    changes: dict[str, Any]
    #: A sentence for each of the form's fields that is wrong, or under "" for the whole.
    problems: dict[str, str]


def masked(url: str) -> str:
    return re.sub(r"^(\w+://)[^/?#]*@", rf"\1{MASK}@", url, flags=re.IGNORECASE)


def has_mask(value: str) -> bool:
    """Whether a new value was made from the shown one, and so lacks a part of the stored one."""
    return bool(re.search(r"(^|[/?])\*\*\*|\*\*\*$", value.strip()))


def creation_key(form_key: str, changes: Mapping[str, Any]) -> str:
    """A form that is sent twice adds one endpoint, unless it was corrected in between."""
    return form_key and digest(form_key, repr(sorted(changes.items())))


def has_secret_path(settings: Settings, endpoint: EndpointRecord) -> bool:
    """Whoever has a chat's URL, or a REST hook's, can post to it."""
    is_a_chat = any(endpoint.host_of_url in hosts for hosts in chat.HOSTS.values())
    is_unsigned = guide(settings, endpoint.format_name).signature == "none"
    return bool(is_a_chat or is_unsigned or endpoint.is_rest_hook)


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if value else ""


def texts_of(settings: Settings, stored: EndpointRecord | None) -> dict[str, Any]:
    """What a form shows at first."""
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
    """For a hidden field, by which `edit_of` knows what the form showed when it was opened."""
    return json.dumps({name: _fingerprint(text) for name, text in texts.items()})


def edit_of(
    settings: Settings,
    stored: EndpointRecord | None,
    typed: Mapping[str, Any],
    *,
    current: Mapping[str, Any],
    shown: str,
) -> Edit:
    """`current` is what the form would show if it were opened now."""
    edit = Edit({}, {})
    now, then = json.loads(fingerprints(current)), {}
    with suppress(TypeError, ValueError, RecursionError):
        then = dict(json.loads(shown))
    for name, text in typed.items():
        if stored and _fingerprint(text) == then.get(name, now[name]):
            continue
        if stored and then.get(name, now[name]) != now[name]:
            edit.problems[name] = tr("Someone else has changed this. Open the page again.")
        elif stored and stored.is_unreadable:
            edit.problems[""] = f"Nothing was changed: {UNREADABLE}."
        else:
            try:
                edit.changes[name] = _READERS[name](text, stored) if name in _READERS else text
            except ValueError as error:
                edit.problems[name] = str(error)
    _gather_oauth2(settings, stored, edit)
    if "envelope" in typed and edit.changes.keys() & {"format", "envelope"}:
        # The ticked choice holds for a new format too, even if it was ticked already.
        choice = edit.changes.get("envelope", current["envelope"])
        by_format = default_envelope(settings, edit.changes.get("format", current["format"]))
        edit.changes["envelope"] = by_format if choice == _BY_FORMAT else str(choice) == "True"
    return edit


def _fingerprint(value: object) -> str:
    """The same whether the value comes from the database or from a browser."""
    if isinstance(value, list):
        value = sorted(value)
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    return digest("" if value is None else " ".join(str(value).split()))[:12]


def _unmasked(typed: str) -> str:
    if f"://{MASK}@" in typed:
        raise ValueError(tr("Type the user and password again in place of ***."))
    if has_mask(typed):
        raise ValueError(tr("Give the whole value in place of ***."))
    return typed


def _headers(typed: str, endpoint: EndpointRecord | None) -> dict[str, str]:
    stored = {name.lower(): value for name, value in (endpoint.headers if endpoint else {}).items()}
    headers = {}
    for line in filter(str.strip, typed.splitlines()):
        name, colon, value = map(str.strip, line.partition(":"))
        if not colon or (value == MASK and name.lower() not in stored):
            raise ValueError(tr("Write each header on a line, as Name: value."))
        headers[name] = stored[name.lower()] if value == MASK else _unmasked(value)
    return headers


def _params(typed: str, endpoint: EndpointRecord | None) -> dict[str, list[str]]:
    stored, params = _client_of(endpoint).get("params", {}), dict[str, list[str]]()
    for line in filter(str.strip, typed.splitlines()):
        name, equals, value = map(str.strip, line.partition("="))
        if not (name and equals) or (value == MASK and name not in stored):
            raise ValueError(tr("Write each parameter on a line, as name=value."))
        values = stored[name] if value == MASK else _unmasked(value)
        params.setdefault(name, []).extend(values if isinstance(values, list) else [values])
    return params


_READERS: dict[str, Callable[[Any, EndpointRecord | None], Any]] = {
    **dict.fromkeys(("url", "token_url", "client_secret"), lambda typed, _: _unmasked(typed)),
    "headers": _headers,
    "params": _params,
}


def _client_of(endpoint: EndpointRecord | None) -> dict[str, Any]:
    return (endpoint.oauth2 if endpoint else None) or {}


def _gather_oauth2(settings: Settings, stored: EndpointRecord | None, edit: Edit) -> None:
    """Several of the form's fields make this one."""
    typed = {name: edit.changes.pop(name) for name in _OAUTH2_FIELDS if name in edit.changes}
    if not typed or edit.problems.keys() & _OAUTH2_FIELDS:
        return
    client, shown_audience = _client_of(stored) | typed, texts_of(settings, stored)["audience"]
    params = dict(client.get("params", {}))
    if (audience := client.pop("audience", shown_audience)) or shown_audience:
        params["audience"] = audience
    client["params"] = {name: value for name, value in params.items() if value}
    try:
        edit.changes["oauth2"] = cleaners(settings)["oauth2"](any(client.values()) and client)
    except ValueError as error:
        edit.problems["token_url"] = problem_with("oauth2", error)
