"""Traces attempts with OpenTelemetry.

Only OpenTelemetry's API is used, and nothing happens unless the application has imported it.
"""

import sys
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

from .outcome import Outcome

#: OpenTelemetry's default limit on a span's links.
_MAX_LINKS = 128


def current_span() -> str | None:
    """Return the current trace id and span id as one hex string, or `None` if none is recorded."""
    api = sys.modules.get("opentelemetry.trace")
    if not (api and (span := api.get_current_span()).is_recording()):
        return None
    context = span.get_span_context()
    return f"{context.trace_id:032x}{context.span_id:016x}"


def is_on() -> bool:
    """Return whether the application has set up an OpenTelemetry tracer provider."""
    api = sys.modules.get("opentelemetry.trace")
    return api is not None and not isinstance(api.get_tracer_provider(), api.ProxyTracerProvider)


def attempt(
    attributes: Mapping[str, object],
    event_spans: Iterable[str],
    send: Callable[[str | None], Outcome | None],
) -> Outcome | None:
    """Call `send` inside a new client span, and return the outcome that it returns.

    `send` is called with the value for the `traceparent` header, or `None`. The new span links to
    `event_spans`, the spans in which the batch's events were made. It starts a trace of its own,
    because a batch belongs to no single event's trace.
    """
    api: Any = sys.modules["opentelemetry.trace"]
    links = [
        api.Link(
            api.SpanContext(int(hex_ids[:32], 16), int(hex_ids[32:], 16), True, api.TraceFlags(1))
        )
        for hex_ids in islice(dict.fromkeys(event_spans), _MAX_LINKS)
    ]
    span = api.get_tracer("celery_webhook_batch").start_span(
        "POST",
        api.set_span_in_context(api.INVALID_SPAN),
        api.SpanKind.CLIENT,
        {"http.request.method": "POST", **attributes},
        links,
    )
    try:
        ids = span.get_span_context()
        traceparent = f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"
        outcome = send(traceparent if ids.is_valid else None)
        if outcome and outcome.status:
            span.set_attribute("http.response.status_code", outcome.status)
        if outcome and not outcome.delivered:
            span.set_attribute("error.type", str(outcome.status or "_OTHER"))
            span.set_status(api.Status(api.StatusCode.ERROR, outcome.error))
        return outcome
    finally:
        span.end()
