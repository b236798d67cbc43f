"""Keeps an erasure from being undone by attempts that a worker has yet to record.

A tombstone must not hold the erased text, so it holds a salted digest, and only for a day.
"""

import hashlib
import secrets
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from itertools import accumulate

from ...base.encoding import MAX_APP_ID_BYTES, is_endpoint_id
from ..records import EndpointScope, Tombstone
from ..search.search_terms import published_id, search_text_of

#: Among a tombstone's app ids, these stand for all stored endpoints and for all apps. One is too
#: short to be an app id, and the other too long.
ANY_STORED, ANY_APP = "", "*" * (MAX_APP_ID_BYTES + 1)


def fingerprint(phrases: Sequence[str]) -> str:
    salt = secrets.token_hex(16)
    return ",".join(f"{len(phrase)} {salt} {_digest(salt, phrase)}" for phrase in phrases)


def app_ids_of(apps: EndpointScope) -> list[str]:
    return sorted([*apps.named, *[ANY_STORED] * apps.all_stored, *[ANY_APP] * apps.everything])


def covers(app_ids: Collection[str], app_id: str) -> bool:
    """Return whether the app is among these, which may include `ANY_STORED` and `ANY_APP`."""
    is_any_stored = ANY_STORED in app_ids and is_endpoint_id(app_id)
    return is_any_stored or ANY_APP in app_ids or app_id in app_ids


def erases(
    tombstones: Sequence[Tombstone], app_id: str, claimed: datetime
) -> Callable[[str], bool] | None:
    """Tests an event's JSON, for a batch claimed then. `None` if no tombstone applies."""
    prints = [
        part
        for tombstone in tombstones
        if claimed <= tombstone.until and covers(tombstone.app_ids, app_id)
        for part in tombstone.fingerprint.split(",")
    ]
    return (lambda event: any(_has(event, one) for one in prints)) if prints else None


def _has(event: str, fingerprint: str) -> bool:
    if not fingerprint:
        return True
    if fingerprint.startswith("evt_"):
        return (published_id(event) or "none") in fingerprint
    length, salt, digest = fingerprint.split()
    text = search_text_of([event])
    starts = accumulate(len(word) + 1 for word in text.split(" ")[1:])
    phrases = (text[at : at + int(length)] for at in (0, *starts))
    return any(_digest(salt, one) == digest for one in phrases if one.endswith(" "))


def _digest(salt: str, phrase: str) -> str:
    return hashlib.blake2b(f"{salt}{phrase}".encode(), digest_size=16).hexdigest()
