"""The alert rules and the dashboard, checked by promtool against what real outages export."""

import json
import re
import subprocess

import pytest
from prometheus_client import CollectorRegistry

from celery_webhook_batch import buffer_event, operations, recover
from celery_webhook_batch.contrib.prometheus import WebhookCollector
from harness.processes import wait_until
from harness.system import require
from tests.hub import adoption_suite, verdict_suite
from tests.hub.commands_suite import command  # noqa: F401 - a fixture
from tests.hub.support import deliver, project  # noqa: F401 - a fixture

pytestmark = pytest.mark.slow

#: The outage starts after this many minutes, and a scrape is made each minute.
HEALTHY_MINUTES = 10


def scrape():
    """Return the value of each series, by its name and labels in Prometheus's notation."""
    registry = CollectorRegistry()
    registry.register(WebhookCollector())
    samples = (sample for family in registry.collect() for sample in family.samples)
    return {
        f"{name}{{{','.join(f'{key}={json.dumps(text)}' for key, text in labels.items())}}}": value
        for name, labels, value, *_ in samples
    }


def promtool(folder, *arguments):
    result = subprocess.run(
        [require("promtool"), *arguments], cwd=folder, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def check_alerts(project, rules, before, during, expected, minutes):
    """Check that exactly the expected alerts fire, so many minutes after the outage's start."""

    def values(series):
        first = (
            f"{before[series]}x{HEALTHY_MINUTES}"
            if series in before
            else f"_x{HEALTHY_MINUTES + 1}"
        )
        return f"{first} {during[series]}x{minutes}" if series in during else f"{first} stale"

    def firing(minute, names):
        samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in names]
        expression = 'group by (alertname) (ALERTS{alertstate="firing"})'
        return {"expr": expression, "eval_time": f"{minute}m", "exp_samples": samples}

    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values(name)} for name in before | during],
        "promql_expr_test": [
            firing(HEALTHY_MINUTES, []),
            firing(HEALTHY_MINUTES + minutes, expected),
        ],
    }
    folder = project.site.folder
    (folder / "alerts.yml").write_text(rules)
    plan = {"rule_files": ["alerts.yml"], "evaluation_interval": "30s", "tests": [test]}
    (folder / "test.yml").write_text(json.dumps(plan))
    promtool(folder, "test", "rules", "test.yml")


def leave_flushes_untaken(project):
    project.configure(lock_timeout=0.1, recovery_interval=0.05)
    buffer_event("acme", 1)
    wait_until(lambda: operations.metrics().sender_delay > 0.25)


def failing_to_send(fault):
    def cause(project):
        fault(project)
        project.publish(1)
        deliver()

    return cause


def copy_the_database(project):
    project.add_endpoint()
    recover()
    adoption_suite.become_a_copy(project)
    recover()


def lose_the_database(project):
    project.configure(database=f"sqlite:///{project.site.folder}/missing/db")


OUR_OUTAGES = {
    "no worker": leave_flushes_untaken,
    **{fault.__name__: failing_to_send(fault) for fault in verdict_suite.OUR_ERRORS},
    "a copy": copy_the_database,
    "no database": lose_the_database,
    "no Redis": lambda project: project.site.redis.kill(),
}


@pytest.fixture
def healthy(project):
    recover()
    return scrape()


@pytest.mark.parametrize("outage", OUR_OUTAGES)
def test_our_outage_fires_an_alert_in_time(project, command, healthy, outage):
    rules = command("alert-rules")
    OUR_OUTAGES[outage](project)
    # With the default settings, the verdict needs up to 70 seconds of the five minutes.
    check_alerts(project, rules, healthy, scrape(), ["WebhooksNotSent"], minutes=3)


def test_hosts_that_all_fall_silent_fire_an_alert(project, command, healthy):
    verdict_suite.add_silent_tenants(project, 10)
    check_alerts(project, command("alert-rules"), healthy, scrape(), ["WebhookHostsUnreachable"], 2)


def test_a_scrape_that_times_out_fires_an_alert(project, command, healthy):
    check_alerts(project, command("alert-rules"), healthy, {}, ["WebhookMetricsMissing"], 4)


def test_customers_outages_fire_no_alert_in_a_day(project, command, healthy):
    verdict_suite.give_customers_trouble(project)
    verdict_suite.add_silent_tenants(project, 5)
    recover()
    check_alerts(project, command("alert-rules"), healthy, scrape(), [], minutes=1440)


def test_every_query_is_valid_and_names_metrics_that_exist(project, command):
    verdict_suite.give_customers_trouble(project)
    text, series = command("dashboard"), scrape()
    queries = [
        target["expr"] for panel in json.loads(text)["panels"] for target in panel["targets"]
    ]
    rules = [
        {"record": f"query_{number}", "expr": query.replace("$__rate_interval", "5m")}
        for number, query in enumerate(queries)
    ]
    folder = project.site.folder
    (folder / "queries.yml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    promtool(folder, "check", "rules", "queries.yml")
    named = set(re.findall(r"webhook_batch_\w+", text + command("alert-rules")))
    assert len(named) > 10
    assert named <= {name.partition("{")[0] for name in series}
    for name, label in re.findall(r'(webhook_batch_\w+){job=~"\$job", (.*?)}', " ".join(queries)):
        assert f"{name}{{{label}}}" in series
