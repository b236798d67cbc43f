"""Reads and edits the JSON of a published event: `{"id", "type", "timestamp", "data"}`.

An endpoint that gets all tenants' events also gets the key `tenant`, before `data`.
"""

import json
import re
from itertools import accumulate
from typing import Any

#: Matches an event's JSON up to the value of `data`. The groups are the id and the type.
HEAD = re.compile(
    r'\{"id":"(evt_[0-9a-f]{32})","type":"([^"]+)","timestamp":"[^"]+"'
    r'(?:,"tenant":"(?:[^"\\]|\\.)*")?,"data":'
)
#: As it is stored, an event has its `data` within this many characters.
LONGEST_HEAD = 400
_KEYS = {"id", "type", "timestamp", "data"}
_MAX_DECODED_DEPTH = 250


def is_published(event: object) -> bool:
    """Return whether a decoded event has the shape of the events that `publish` creates.

    Such an event has the keys `id`, `type`, `timestamp` and `data`, and its id starts with `evt_`.
    It may also have the keys `tenant` and `test`.
    """
    return (
        isinstance(event, dict)
        and event.keys() - {"tenant", "test"} == _KEYS
        and str(event["id"]).startswith("evt_")
    )


def timestamp_of(event: str) -> str | None:
    """Return the `timestamp` in an event's JSON, or `None` if `publish` did not create the event.

    Only the start of the JSON is read, so the caller may pass truncated JSON.
    """
    return _fields_before_data(event).get("timestamp")


def tenant_of(event: str) -> str | None:
    """Return the tenant that `with_tenant` has put into an event's JSON, if any."""
    return _fields_before_data(event).get("tenant")


def with_tenant(event: str, tenant: str) -> str:
    """Return a published event's JSON with the key `tenant` inserted before `data`."""
    return event.replace(
        ',"data":', f',"tenant":{json.dumps(tenant, ensure_ascii=False)},"data":', 1
    )


def decode_to_show(event: str) -> Any:
    """Decode a published event's JSON for a page, the API or a command.

    Releases before 0.4 could store data that is nested so deeply that Python may fail to encode it
    again. Such data is left undecoded, as a string of JSON.
    """
    head = HEAD.match(event)
    if head and event.count("[") + event.count("{") > _MAX_DECODED_DEPTH:
        brackets = re.sub(r'"[^"\\]*(?:\\.[^"\\]*)*"|[^"\[\]{}]+', "", event)
        if (
            max(accumulate(1 if bracket in "[{" else -1 for bracket in brackets))
            > _MAX_DECODED_DEPTH
        ):
            return _fields_before_data(event) | {"data": event[head.end() : -1]}
    return json.loads(event)


def _fields_before_data(event: str) -> dict[str, str]:
    """Return the fields that come before `data` in a published event's JSON, such as `id`.

    The data is not decoded, and the result has "" in its place. Return `{}` if `publish` did not
    create the event.
    """
    head = HEAD.match(event)
    return dict(json.loads(head[0] + '""}')) if head else {}
