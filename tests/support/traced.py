"""Importing this makes a child process write its spans to spans.jsonl."""

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

exporter = ConsoleSpanExporter(
    out=open("spans.jsonl", "a"),  # noqa: SIM115
    formatter=lambda span: span.to_json(indent=None) + "\n",
)
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("shop")
