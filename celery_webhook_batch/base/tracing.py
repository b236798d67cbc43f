"""OpenTelemetry, through its API alone. Nothing happens unless the project has imported that."""

import sys
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

from .outcome import Outcome

#: OpenTelemetry's default limit.
_MOST_LINKS = 128


def current_span() -> str | None:
    """The ids of the trace and of the span that is being recorded, in hexadecimal."""
    api = sys.modules.get("opentelemetry.trace")
    if not (api and (span := api.get_current_span()).is_recording()):
        return None
    context = span.get_span_context()
    return f"{context.trace_id:032x}{context.span_id:016x}"


def is_on() -> bool:
    api = sys.modules.get("opentelemetry.trace")
    return api is not None and not isinstance(api.get_tracer_provider(), api.ProxyTracerProvider)


def attempt(
    attributes: Mapping[str, object],
    makers: Iterable[str],
    send: Callable[[str | None], Outcome | None],
) -> Outcome | None:
    """Call `send` with a `traceparent`, in a client span that links to the spans `makers`.

    The span starts a trace of its own, since a batch belongs to no single event's.
    """
    api: Any = sys.modules["opentelemetry.trace"]
    links = [
        api.Link(api.SpanContext(int(one[:32], 16), int(one[32:], 16), True, api.TraceFlags(1)))
        for one in islice(dict.fromkeys(makers), _MOST_LINKS)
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
