"""Keeps what a request carried, which may be credentials, out of Sentry's reports about it."""

import sys
from typing import Any


def conceal_body() -> None:
    """Under Flask, Sentry reads the body by itself."""
    if (sentry := sys.modules.get("sentry_sdk")) and hasattr(sentry, "get_current_scope"):
        sentry.get_current_scope().add_event_processor(_without_body)


def _without_body(event: Any, hint: object) -> Any:
    event.get("request", {}).pop("data", None)
    return event
