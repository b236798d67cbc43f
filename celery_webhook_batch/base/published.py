"""The shape of a published event: `{"id", "type", "timestamp", "data"}`.

An endpoint that gets all tenants' events also gets `tenant`, before `data`.
"""

import json
import re
from itertools import accumulate
from typing import Any

#: All that comes before the data. Its groups are the id and the type.
HEAD = re.compile(
    r'\{"id":"(evt_[0-9a-f]{32})","type":"([^"]+)","timestamp":"[^"]+"'
    r'(?:,"tenant":"(?:[^"\\]|\\.)*")?,"data":'
)
_KEYS = {"id", "type", "timestamp", "data"}
_DEEPEST_SHOWN = 250


def is_published(event: object) -> bool:
    """For an event that has been decoded. A test event has `test` too."""
    return (
        isinstance(event, dict)
        and event.keys() - {"tenant", "test"} == _KEYS
        and str(event["id"]).startswith("evt_")
    )


def timestamp_of(event: str) -> str | None:
    """As it is sent. The JSON may be cut off."""
    head = HEAD.match(event)
    return str(json.loads(head[0] + "0}")["timestamp"]) if head else None


def with_tenant(event: str, tenant: str) -> str:
    return event.replace(
        ',"data":', f',"tenant":{json.dumps(tenant, ensure_ascii=False)},"data":', 1
    )


def decode_to_show(event: str) -> Any:
    """Decode a published event for a page, the API or a command.

    Releases before 0.4 stored data so deep that Python cannot be relied on to encode it again.
    Such data is given as its JSON text.
    """
    head = HEAD.match(event)
    if head and event.count("[") + event.count("{") > _DEEPEST_SHOWN:
        brackets = re.sub(r'"[^"\\]*(?:\\.[^"\\]*)*"|[^"\[\]{}]+', "", event)
        if max(accumulate(1 if mark in "[{" else -1 for mark in brackets)) > _DEEPEST_SHOWN:
            return json.loads(head[0] + "0}") | {"data": event[head.end() : -1]}
    return json.loads(event)
