"""Keeps a note in Redis that an endpoint's last test event failed.

A test event bypasses the backlog, so it is in neither the endpoint's state nor its log of attempts.
The note is the string key of the kind `failed-test`.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from .keys import shard_of
from .scripts import ScriptRunner

#: Shorter than the life of the log of attempts, which shows whether a note is outdated.
_SECONDS_KEPT = 6 * 86400


class FailedTest(NamedTuple):
    """A test event that the endpoint did not accept. The response's body is not kept."""

    #: When the test was sent, in seconds since the epoch.
    time: float
    #: The error or the status, in words.
    result: str
    #: A digest of the endpoint's URL and the other fields with which the test was sent.
    request_digest: str


def save(scripts: ScriptRunner, app_id: str, test: FailedTest) -> None:
    [last_attempt] = _last_attempt_times(scripts, [app_id])
    note = json.dumps([last_attempt, *test])
    scripts.run_commands([("SET", _key(scripts, app_id), note, "EX", _SECONDS_KEPT)])


def forget(scripts: ScriptRunner, app_id: str) -> None:
    scripts.run_commands([("DEL", _key(scripts, app_id))])


def read(scripts: ScriptRunner, app_ids: Sequence[str]) -> dict[str, FailedTest]:
    """Return, by app id, the failure of each endpoint whose last test event failed.

    An endpoint is left out if a worker has attempted a delivery to it since the test.
    """
    replies = scripts.run_commands([("GET", _key(scripts, app_id)) for app_id in app_ids])
    notes = {
        app_id: json.loads(note) for app_id, note in zip(app_ids, replies, strict=True) if note
    }
    return {
        app_id: FailedTest(*fields)
        for (app_id, (attempt_before_test, *fields)), last_attempt in zip(
            notes.items(), _last_attempt_times(scripts, list(notes)), strict=True
        )
        if last_attempt <= attempt_before_test
    }


def _last_attempt_times(scripts: ScriptRunner, app_ids: Sequence[str]) -> list[int]:
    """Return the time of each endpoint's last logged attempt, in ms by Redis's clock, or else 0."""
    lines = scripts.run_commands(
        [("LINDEX", scripts.keys.of_kind(app_id, b"log"), 0) for app_id in app_ids]
    )
    return [int(line.partition(b" ")[0]) if line else 0 for line in lines]


def _key(scripts: ScriptRunner, app_id: str) -> bytes:
    return scripts.keys.of_shards(b"failed-test")[shard_of(app_id)] + b":" + app_id.encode()
