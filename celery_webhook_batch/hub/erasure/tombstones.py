"""Tombstones keep an erasure from being undone by attempts that a worker has yet to record.

A tombstone is a row that identifies what was erased. It must not hold the erased text itself, so it
holds a salted hash of the text, and only for a day.
"""

import hashlib
import secrets
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from itertools import accumulate

from ...base.encoding import MAX_APP_ID_BYTES, is_endpoint_id
from ..records import EndpointScope, Tombstone
from ..search.search_terms import published_id, search_text_of

#: Wildcards among a tombstone's app ids: all stored endpoints, and all endpoints. Neither can be a
#: real app id, since the first is too short and the second too long.
ANY_STORED, ANY_APP = "", "*" * (MAX_APP_ID_BYTES + 1)


def fingerprint(phrases: Sequence[str]) -> str:
    """Return salted hashes by which erased phrases can be recognised without storing them.

    The result has "length salt hash" for each phrase, separated by commas.
    """
    salt = secrets.token_hex(16)
    return ",".join(f"{len(phrase)} {salt} {_digest(salt, phrase)}" for phrase in phrases)


def app_ids_of(scope: EndpointScope) -> list[str]:
    """Return an erasure's scope as a list of app ids and wildcards (`ANY_STORED`, `ANY_APP`)."""
    return sorted([*scope.named, *[ANY_STORED] * scope.all_stored, *[ANY_APP] * scope.everything])


def covers(app_ids: Collection[str], app_id: str) -> bool:
    """Return whether `app_id` is in `app_ids`, directly or through a wildcard such as `ANY_APP`."""
    is_any_stored = ANY_STORED in app_ids and is_endpoint_id(app_id)
    return is_any_stored or ANY_APP in app_ids or app_id in app_ids


def erases(
    tombstones: Sequence[Tombstone], app_id: str, claimed_at: datetime
) -> Callable[[str], bool] | None:
    """Return a function that says whether an event's JSON must be kept out of the history.

    A tombstone describes erased data, so that a request which was in flight during the erasure does
    not record the data again. `claimed_at` is when a worker took the request's events for sending.
    A tombstone applies if it covers `app_id` and had not expired by then. Return `None` if no
    tombstone applies.
    """
    fingerprints = [
        part
        for tombstone in tombstones
        if claimed_at <= tombstone.until and covers(tombstone.app_ids, app_id)
        for part in tombstone.fingerprint.split(",")
    ]
    if not fingerprints:
        return None
    return lambda event: any(_matches(event, fingerprint) for fingerprint in fingerprints)


def _matches(event: str, fingerprint: str) -> bool:
    """Return whether an event's JSON matches a fingerprint, which identifies erased data.

    There are three kinds of fingerprint. An empty one matches every event. A list of event ids
    matches those events. An erased phrase's length and salted hash match an event in which some run
    of words has the same length and hash.
    """
    if not fingerprint:
        return True
    if fingerprint.startswith("evt_"):
        return (published_id(event) or "none") in fingerprint
    length, salt, digest = fingerprint.split()
    text = search_text_of([event])
    starts = accumulate(len(word) + 1 for word in text.split(" ")[1:])
    phrases = (text[at : at + int(length)] for at in (0, *starts))
    return any(_digest(salt, phrase) == digest for phrase in phrases if phrase.endswith(" "))


def _digest(salt: str, phrase: str) -> str:
    return hashlib.blake2b(f"{salt}{phrase}".encode(), digest_size=16).hexdigest()
