"""Prometheus metrics. They are read from Redis, so any one process reports for all workers."""

import logging
import math
from collections.abc import Iterator

from celery import Celery
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from .. import operations
from ..errors import BufferUnavailable, DatabaseUnavailable

logger = logging.getLogger(__name__)

#: A gauge's name, its help, the field of `AppStatus` that it reads, and how apps combine.
_GAUGES = [
    ("backlog_events", "Undelivered events", "events", sum),
    ("backlog_bytes", "Stored bytes, dead letters included", "bytes", sum),
    ("dead_letters", "Skipped batches", "dead_letters", sum),
    ("dead_events", "Events in dead letters", "dead_events", sum),
    ("events_in_doubt", "Events whose transaction may have committed", "in_doubt", sum),
    ("outbox_events", "Undelivered events in the database outbox", "in_outbox", sum),
    ("oldest_event_age_seconds", "Age of the oldest undelivered event", "oldest_age", max),
]


class WebhookCollector(Collector):
    """With `per_app`, the backlog gauges get an `app_id` label."""

    def __init__(self, app: Celery | None = None, *, per_app: bool = False) -> None:
        self._celery_app, self._per_app = app, per_app

    def describe(self) -> list[Metric]:
        """The names, by which a registry filters a scrape. Without this it would read Redis."""
        return list(self._families(operations.Metrics([], {}, 0, [("+Inf", 0)], 0, None)))

    def collect(self) -> Iterator[Metric]:
        try:
            metrics = operations.metrics(app=self._celery_app)
        except (BufferUnavailable, DatabaseUnavailable) as error:
            logger.warning("No webhook metrics. %s", error)
            metrics = None
        yield from self._families(metrics)

    def _families(self, metrics: operations.Metrics | None) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "webhook_batch_up", "Whether Redis and any database answered", int(bool(metrics))
        )
        if metrics:
            yield from self._backlog(metrics)
            yield from self._deliveries(metrics)

    def _backlog(self, metrics: operations.Metrics) -> Iterator[Metric]:
        for name, help_text, field, combine in _GAUGES:
            values = {one.app_id: getattr(one, field) or 0 for one in metrics.apps}
            if field == "in_outbox":
                values |= {one.app_id: math.nan for one in metrics.apps if one.in_outbox is None}
            if self._per_app:
                gauge = GaugeMetricFamily(f"webhook_batch_{name}", help_text, labels=["app_id"])
                for app_id, value in values.items():
                    gauge.add_metric([app_id], value)
                yield gauge
            else:
                total = combine([0, *values.values()])  # type: ignore[operator]
                yield GaugeMetricFamily(f"webhook_batch_{name}", help_text, total)
        apps = GaugeMetricFamily(
            "webhook_batch_apps", "Apps with work or trouble", labels=["state"]
        )
        for state, count in metrics.apps_by_state.items():
            apps.add_metric([state], count)
        yield apps

    def _deliveries(self, metrics: operations.Metrics) -> Iterator[Metric]:
        attempts = CounterMetricFamily("webhook_batch_attempts", "Attempts", labels=["outcome"])
        for outcome, count in metrics.attempts.items():
            attempts.add_metric([outcome], count)
        yield attempts
        yield CounterMetricFamily(
            "webhook_batch_events_delivered", "Events delivered", metrics.events_delivered
        )
        yield HistogramMetricFamily(
            "webhook_batch_attempt_duration_seconds",
            "Duration of attempts",
            metrics.duration_buckets,
            metrics.duration_sum,
        )
        yield GaugeMetricFamily(
            "webhook_batch_recovery_age_seconds",
            "Time since recovery last ran",
            math.inf if metrics.recovery_age is None else metrics.recovery_age,
        )
