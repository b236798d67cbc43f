"""Shows an event in an endpoint's format where no request is made: to a poller, or as a sample."""

import json

from ...config.settings import Settings
from ...delivery.composer import Unrenderable, rendered
from ...formats import Recipient


def as_json(settings: Settings, format_name: str, recipient: Recipient, event: str) -> str:
    """A body that is not JSON becomes a string. Raises `ConfigurationError`."""
    if not settings.format_named(format_name).render:
        return event
    text = rendered(settings, format_name, event, recipient, may_be_text=True).decode()
    try:
        json.loads(text)
    except ValueError:
        return json.dumps(text)
    except RecursionError:
        raise Unrenderable(
            f"the render of the format {format_name!r} is nested too deeply"
        ) from None
    return text
