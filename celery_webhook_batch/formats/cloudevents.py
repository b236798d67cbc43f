"""CloudEvents 1.0 in its JSON format: the structured mode, or the batched one."""

import uuid
from typing import Any
from urllib.parse import quote

from ..base.published import is_published
from .format import Format, Recipient

_BATCHED = "application/cloudevents-batch"


def batches_by_default(its_format: Format) -> bool:
    """Return whether an endpoint that has not chosen may get batches in this format.

    The HTTP binding of CloudEvents forbids its batched mode unless the receiver has asked for it.
    """
    return not its_format.media_type(is_batch=True).lower().startswith(_BATCHED)


def _render(event: Any, endpoint: Recipient) -> dict[str, Any]:
    context = {
        "specversion": "1.0",
        "source": f"/webhooks/{quote(endpoint.app_id, safe='')}",
        "datacontenttype": "application/json",
    }
    if is_published(event):
        # Its other keys are CloudEvents' own, or good names for extensions.
        return context | {"time" if key == "timestamp" else key: one for key, one in event.items()}
    # The `id` in an event of `buffer_event` may be an order's, which many events share.
    kind = event.get("type") if isinstance(event, dict) else None
    kind = kind if kind and isinstance(kind, str) else "event"
    return context | {"id": str(uuid.uuid4()), "type": kind, "data": event}


CLOUDEVENTS = Format(
    _render,
    batch=True,
    content_type="application/cloudevents+json",
    batch_content_type=f"{_BATCHED}+json",
    label="CloudEvents",
)
