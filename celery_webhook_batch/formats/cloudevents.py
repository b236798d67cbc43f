"""The `cloudevents` format: CloudEvents 1.0 as JSON, in structured or batched mode."""

import uuid
from typing import Any
from urllib.parse import quote

from ..base.published import is_published
from .format import Format, Recipient

_BATCH_MEDIA_TYPE = "application/cloudevents-batch"


def batches_by_default(endpoint_format: Format) -> bool:
    """Return whether this format may send batches to an endpoint that has not set `envelope`.

    The HTTP binding of CloudEvents forbids its batched mode unless the receiver has asked for it.
    """
    return not endpoint_format.media_type(is_batch=True).lower().startswith(_BATCH_MEDIA_TYPE)


def only_wraps_data(endpoint_format: Format) -> bool:
    """Return whether the format only wraps a published event's data, as CloudEvents does.

    Such a format never reads the data, and puts it unchanged at the end of its output. The caller
    can then skip decoding the data, which is slow if the data is large.
    """
    return endpoint_format.render is _render


def _render(event: Any, endpoint: Recipient) -> dict[str, Any]:
    """Return the event as a CloudEvent."""
    context = {
        "specversion": "1.0",
        "source": f"/webhooks/{quote(endpoint.app_id, safe='')}",
        "datacontenttype": "application/json",
    }
    if is_published(event):
        # Only `timestamp` needs renaming. A published event's other keys are either CloudEvents
        # attributes or valid names for extension attributes.
        return context | {
            "time" if key == "timestamp" else key: value for key, value in event.items()
        }
    # An event from `buffer_event` gets a new id. Its own `id` key may identify something else, such
    # as an order, and many events may share that.
    event_type = event.get("type") if isinstance(event, dict) else None
    event_type = event_type if event_type and isinstance(event_type, str) else "event"
    return context | {"id": str(uuid.uuid4()), "type": event_type, "data": event}


CLOUDEVENTS = Format(
    _render,
    batch=True,
    content_type="application/cloudevents+json",
    batch_content_type=f"{_BATCH_MEDIA_TYPE}+json",
    label="CloudEvents",
)
