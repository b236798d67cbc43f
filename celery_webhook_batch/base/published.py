"""The shape of a published event: `{"id", "type", "timestamp", "data"}`.

An endpoint that gets all tenants' events also gets `tenant`, before `data`.
"""

import json
import re

#: All that comes before the data. Its groups are the id and the type.
HEAD = re.compile(
    r'\{"id":"(evt_[0-9a-f]{32})","type":"([^"]+)","timestamp":"[^"]+"'
    r'(?:,"tenant":"(?:[^"\\]|\\.)*")?,"data":'
)
_KEYS = {"id", "type", "timestamp", "data"}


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
