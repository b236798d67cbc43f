"""Renders an event in an endpoint's format without sending it: for a poller, or as a sample."""

import json

from ...config.settings import Settings
from ...delivery.composer import Unrenderable, render_event
from ...formats import Recipient


def as_json(settings: Settings, format_name: str, recipient: Recipient, event: str) -> str:
    """Render an event's JSON in the named format, and return the result as JSON text.

    If the format's output is not JSON, it is returned as a JSON string. Raise `ConfigurationError`
    if the format is unknown, or fails for this event.
    """
    if not settings.format_named(format_name).render:
        return event
    text = render_event(settings, format_name, event, recipient, may_be_text=True).decode()
    try:
        json.loads(text)
    except ValueError:
        return json.dumps(text)
    except RecursionError:
        raise Unrenderable(
            f"the render of the format {format_name!r} is nested too deeply"
        ) from None
    return text
