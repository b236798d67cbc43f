"""A Prometheus collector for webhook metrics.

The values are read from Redis and the database, so any one process can report for all workers.
"""

import logging
import math
from collections.abc import Iterator, Mapping
from typing import Any

from celery import Celery
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from .. import operations
from ..operations.measuring import survey
from ..operations.verdicts import ANSWERS, CAUSES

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
#: For each gauge about a tenant: its name, its help text and its field of `TenantBacklog`.
_TENANT_GAUGES = [
    ("tenant_backlog_events", "Undelivered events", "events"),
    ("tenant_oldest_event_age_seconds", "Age of the oldest undelivered event", "oldest_age"),
    ("tenant_failing_endpoints", "Failing endpoints", "failing_endpoints"),
]


def _labelled_gauge(name: str, help_text: str, label: str, values: Mapping[Any, float]) -> Metric:
    """Return a gauge with a series for each key of `values`, which becomes the value of `label`."""
    gauge = GaugeMetricFamily(f"webhook_batch_{name}", help_text, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], float(value))
    return gauge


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
        metrics = operations.Metrics([], {}, 0, [("+Inf", 0)], 0, None)
        return list(self._families(metrics.verdict, metrics))

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics.

        If Redis or the database fails, yield only the `up` metric and the verdict, which says
        whether the sending side is at fault.
        """
        verdict, metrics = survey(self._celery_app)
        if not metrics:
            logger.warning("No webhook metrics. %s", verdict.faults[0].message)
        yield from self._families(verdict, metrics)

    def _families(
        self, verdict: operations.Verdict, metrics: operations.Metrics | None
    ) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "webhook_batch_up", "Whether Redis and any database answered", int(bool(metrics))
        )
        answers = {answer: answer == verdict.answer for answer in ANSWERS}
        yield _labelled_gauge("verdict", 'The answer to "is it us?" that holds', "answer", answers)
        found = {fault.cause for fault in verdict.faults}
        causes = {cause: cause in found for cause in CAUSES}
        yield _labelled_gauge("sender_fault", "Faults on the sending side", "cause", causes)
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
                yield _labelled_gauge(name, help_text, "app_id", values)
            else:
                total = combine([0, *values.values()])  # type: ignore[operator]
                yield GaugeMetricFamily(f"webhook_batch_{name}", help_text, total)
        yield _labelled_gauge(
            "apps", "Endpoints with a backlog or a problem", "state", metrics.apps_by_state
        )
        worst = metrics.worst_tenants
        for name, help_text, field in _TENANT_GAUGES:
            values = {backlog.tenant: getattr(backlog, field) for backlog in worst}
            yield _labelled_gauge(name, f"{help_text} of the worst-off tenants", "tenant", values)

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
        yield HistogramMetricFamily(
            "webhook_batch_delivery_time_seconds",
            "Time from publishing an event to its delivery",
            list(metrics.delivery_time_buckets),
            metrics.delivery_time_sum,
        )
        yield GaugeMetricFamily(
            "webhook_batch_sender_delay_seconds",
            "How long the oldest event has been due for an attempt that we have not made",
            metrics.sender_delay,
        )
        yield GaugeMetricFamily(
            "webhook_batch_recovery_age_seconds",
            "Time since the recovery sweep last ran",
            math.inf if metrics.recovery_age is None else metrics.recovery_age,
        )
