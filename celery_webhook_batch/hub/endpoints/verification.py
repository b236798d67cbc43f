"""Decides which URLs must answer a challenge before they get events. `challenging` sends it."""

from dataclasses import replace
from typing import Any, cast

from ...base.language import tr_later
from ...config.settings import Settings
from ...config.urls import parse_url
from ...formats import chat
from ..context import HubContext
from .formats import guide
from .record import REQUEST_FIELDS, EndpointFacts, EndpointRecord

#: Verifying an endpoint clears these.
FIELDS = ("challenge_due_at", "challenges", "silent_since", "last_error")
NEEDS_APPROVAL = tr_later("a chat service cannot answer a challenge, so our staff must approve it")


def after_change(
    hub: HubContext, old: EndpointRecord | None, new: EndpointRecord, *, by_customer: bool
) -> EndpointRecord:
    """A URL that staff or the project's own code gave is trusted."""
    settings, is_new_url = hub.settings, old is None or old.url != new.url
    is_asked = by_customer and settings.verify_urls and not new.polls
    if not (is_asked or new.is_unverified):
        return new
    if is_exempt(settings, new) or (is_new_url and not is_asked):
        return verified(new)
    now = hub.store.now()
    if is_asked and (is_new_url or (old and is_exempt(settings, old))):
        unfailed = replace(new, failing_since=None, last_error=None)
        return replace(unfailed, challenge_due_at=now, challenges=0, silent_since=now)
    if old and new.is_unverified and new.differences(old) & REQUEST_FIELDS:  # That may mend it.
        return replace(new, challenge_due_at=now, challenges=0)
    return new


def verified(endpoint: EndpointRecord) -> EndpointRecord:
    if not endpoint.is_unverified:
        return endpoint
    return replace(endpoint, **dict.fromkeys(FIELDS, cast(Any, None)))


def needs_approval(settings: Settings, endpoint: EndpointFacts) -> bool:
    """Return whether the URL waits for staff, and gets no challenge, since it is a chat's.

    The format alone cannot exempt a URL: anyone could then aim events at a stranger's server.
    """
    return endpoint.is_unverified and guide(settings, endpoint.format_name).body == "chat"


def is_exempt(settings: Settings, endpoint: EndpointRecord) -> bool:
    """A chat service cannot answer, and its URLs are secrets that only their owners have."""
    try:
        url = parse_url(endpoint.url)
    except ValueError:
        return False
    its = settings.all_formats.get(endpoint.format_name)
    hosts = (*settings.verified_hosts, *chat.HOSTS.get(its and its.render, ()))
    return url.origin in [f"https://{host}" for host in hosts]
