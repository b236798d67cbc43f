"""A Prometheus collector for webhook metrics.

The values are read from Redis and the database, so any one process can report for all workers.
"""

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

#: For each gauge: its name, its help text, the `AppStatus` field that it reads, and the function
#: that combines the values of all endpoints.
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
    """A Prometheus collector that reports webhook backlogs and delivery attempts.

    `app` is the Celery app that sends webhooks, and is found automatically by default. With
    `per_app`, the backlog gauges have one series for each endpoint, labelled `app_id`.
    """

    def __init__(self, app: Celery | None = None, *, per_app: bool = False) -> None:
        self._celery_app, self._per_app = app, per_app

    def describe(self) -> list[Metric]:
        """Return the metrics with empty values, so that a registry can learn their names.

        A registry filters scrapes by these names. Without this method, it would call `collect` to
        find them, which reads Redis.
        """
        return list(self._families(operations.Metrics([], {}, 0, [("+Inf", 0)], 0, None)))

    def collect(self) -> Iterator[Metric]:
        """Yield the current metrics, or only `webhook_batch_up` if Redis or the database fails."""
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
            yield from self._backlog_metrics(metrics)
            yield from self._delivery_metrics(metrics)

    def _backlog_metrics(self, metrics: operations.Metrics) -> Iterator[Metric]:
        for name, help_text, field, combine in _GAUGES:
            values = {status.app_id: getattr(status, field) or 0 for status in metrics.apps}
            if field == "in_outbox":
                values |= {
                    status.app_id: math.nan for status in metrics.apps if status.in_outbox is None
                }
            if self._per_app:
                gauge = GaugeMetricFamily(f"webhook_batch_{name}", help_text, labels=["app_id"])
                for app_id, value in values.items():
                    gauge.add_metric([app_id], value)
                yield gauge
            else:
                total = combine([0, *values.values()])  # type: ignore[operator]
                yield GaugeMetricFamily(f"webhook_batch_{name}", help_text, total)
        apps = GaugeMetricFamily(
            "webhook_batch_apps", "Endpoints with a backlog or a problem", labels=["state"]
        )
        for state, count in metrics.apps_by_state.items():
            apps.add_metric([state], count)
        yield apps

    def _delivery_metrics(self, metrics: operations.Metrics) -> Iterator[Metric]:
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
            "Time since the recovery sweep last ran",
            math.inf if metrics.recovery_age is None else metrics.recovery_age,
        )
