"""What a class adds to building an event. Run with python -m benchmarks.typed_events.

The time is the CPU time to validate and encode one event, with no database.
"""

import time
from decimal import Decimal

from pydantic import BaseModel

from celery_webhook_batch.config.loading import load_settings
from celery_webhook_batch.hub.events.publishing import compose


class Line(BaseModel):
    sku: str
    quantity: int


class OrderPaid(BaseModel):
    order_id: int
    total: Decimal
    lines: list[Line]


def microseconds(settings, item, repeats):
    start = time.process_time()
    for _ in range(repeats):
        compose(settings, [item], "acme", None, None)
    return (time.process_time() - start) / repeats * 1e6


def main():
    settings = load_settings({"event_types": {"typed": OrderPaid, "untyped": ""}})
    print("| Order lines | Untyped dict | Untyped model | Typed dict | Typed instance |")
    print("|---:|---:|---:|---:|---:|")
    for count, repeats in ((2, 5000), (10_000, 10)):
        lines = [{"sku": f"A-{number}", "quantity": 1} for number in range(count)]
        data = {"order_id": 42, "total": Decimal("19.90"), "lines": lines}
        items = [
            ("untyped", data),
            ("untyped", OrderPaid(**data)),
            ("typed", data),
            OrderPaid(**data),
        ]
        times = [microseconds(settings, item, repeats) for item in items]
        cells = (f"{micros:,.0f} µs ({micros / times[0]:.1f}×)" for micros in times)
        print(f"| {count:,} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
