"""Decides which URLs must answer a challenge before they get events.

`url_challenge.py` sends the challenge.
"""

from dataclasses import replace
from typing import Any, cast

from ...base.language import tr_later
from ...config.settings import Settings
from ...config.urls import parse_url
from ...formats import chat
from ..context import HubContext
from .formats import guide
from .record import REQUEST_FIELDS, EndpointFacts, EndpointRecord

#: The fields that are cleared when an endpoint's URL is verified.
FIELDS = ("challenge_due_at", "challenges", "silent_since", "last_error")
NEEDS_APPROVAL = tr_later("this service cannot answer a challenge, so our staff must approve it")


def after_change(
    hub: HubContext, old: EndpointRecord | None, new: EndpointRecord, *, by_customer: bool
) -> EndpointRecord:
    """Return a new or changed endpoint, updated to say whether its URL needs verification.

    With the setting `verify_urls`, a URL that a customer enters is unverified until it answers a
    test request correctly. A URL from staff or from the application's code is trusted.
    """
    settings, is_new_url = hub.settings, old is None or old.chosen_url != new.chosen_url
    must_verify = by_customer and settings.verify_urls and not new.polls
    if not (must_verify or new.is_unverified):
        return new
    if is_exempt(settings, new) or (is_new_url and not must_verify):
        return mark_verified(new)
    now = hub.store.now()
    if must_verify and (is_new_url or (old and is_exempt(settings, old))):
        without_failure = replace(new, failing_since=None, last_error=None)
        return replace(without_failure, challenge_due_at=now, challenges=0, silent_since=now)
    if old and new.is_unverified and new.differences(old) & REQUEST_FIELDS:
        # The change may have fixed what made the challenge fail, so try again at once.
        return replace(new, challenge_due_at=now, challenges=0)
    return new


def mark_verified(endpoint: EndpointRecord) -> EndpointRecord:
    """Return the endpoint with its URL marked as verified."""
    if not endpoint.is_unverified:
        return endpoint
    return replace(endpoint, **dict.fromkeys(FIELDS, cast(Any, None)))


def needs_approval(settings: Settings, endpoint: EndpointFacts) -> bool:
    """Return whether the endpoint is unverified, and only staff approval can verify it.

    That is so for a chat service, and for a destination such as a queue, because they cannot answer
    a verification request. An endpoint with a chat format is not simply exempt from verification,
    because anyone could then choose that format to send events to a stranger's server.
    """
    is_a_service = endpoint.has_destination or guide(settings, endpoint.format_name).body == "chat"
    return endpoint.is_unverified and is_a_service


def is_exempt(settings: Settings, endpoint: EndpointRecord) -> bool:
    """Return whether the endpoint's URL is trusted without a verification request.

    The hosts in the setting `verified_hosts` are trusted. So is Slack's or Discord's own host, if
    the endpoint uses that service's format. Those services cannot answer a verification request.
    Their webhook URLs are secret, so knowing such a URL is proof of owning it.
    """
    if endpoint.has_destination and not endpoint.chosen_url:
        return True  # The credentials show that the resource is the customer's.
    try:
        url = parse_url(endpoint.chosen_url)
    except ValueError:
        return False
    endpoint_format = settings.all_formats.get(endpoint.format_name)
    hosts = (
        *settings.verified_hosts,
        *chat.HOSTS.get(endpoint_format and endpoint_format.render, ()),
    )
    return url.origin in [f"https://{host}" for host in hosts]
