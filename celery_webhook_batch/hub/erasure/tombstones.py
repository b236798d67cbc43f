"""Keeps an erasure from being undone by attempts that a worker has yet to record.

A tombstone must not hold the erased text, so it holds a salted digest, and only for a day.
"""

import hashlib
import secrets
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import accumulate

from ...base.encoding import is_endpoint_id
from ..records import Tombstone
from ..search.searching import published_id, search_text_of

#: Among a tombstone's app ids, it stands for those of all stored endpoints.
ANY_STORED = ""


def fingerprint(phrase: str) -> str:
    salt = secrets.token_hex(16)
    return f"{len(phrase)} {salt} {_digest(salt, phrase)}"


def erases(
    tombstones: Sequence[Tombstone], app_id: str, claimed: datetime
) -> Callable[[str], bool] | None:
    """Tests an event's JSON, for a batch claimed then. `None` if no tombstone applies."""
    names = {app_id, *[ANY_STORED] * is_endpoint_id(app_id)}
    prints = [
        one.fingerprint
        for one in tombstones
        if claimed <= one.until and not names.isdisjoint(one.app_ids)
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
