"""Keeps a request's body, which may hold credentials, out of Sentry's error reports."""

import sys
from typing import Any


def conceal_body() -> None:
    """Remove the current request's body from any report that Sentry makes about the request.

    Sentry's Flask integration would otherwise attach the body automatically. This does nothing if
    Sentry is not loaded.
    """
    if (sentry := sys.modules.get("sentry_sdk")) and hasattr(sentry, "get_current_scope"):
        sentry.get_current_scope().add_event_processor(_without_body)


def _without_body(event: Any, hint: object) -> Any:
    event.get("request", {}).pop("data", None)
    return event
