import json
from datetime import datetime, timezone

import pytest

from celery_webhook_batch.testing import Delivery
from harness.chaos.audit import Audit, Evidence
from harness.chaos.event_checks import EventChecks
from harness.chaos.faults import Times
from harness.chaos.run import run
from harness.chaos.tenants import data_of, mail_of

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_a_short_fault_run_loses_nothing():
    buffered, published = result = run(events=48_000, fault_count=20, seed=1, database="mariadb")
    assert result.clean, result
    assert (buffered.delivered, buffered.set_aside) == (33_998, 2)
    # Customers leave the two endpoints of each of these tenants alone.
    assert published.delivered > 2 * 2000 * len(["keyed", "polling"])
    assert min(published.erased, published.outdated, published.calls["done"]) > 0


def test_the_checker_catches_planted_bugs():
    buffered, published = run(events=40_000, fault_count=36, seed=2, planted=True)
    assert buffered.lost or buffered.doubled
    expected = {"lost", "not erased", "wrong usage", "a change without an audit entry"}
    assert expected <= published.faults.keys()


@pytest.mark.parametrize(
    ("erased_at", "overtaken_at", "late_at", "is_excused"),
    [
        (11, 12, 21, True),
        (None, 12, 21, False),  # A restore alone is no excuse.
        (5, 12, 21, False),  # The backup has that erasure.
        (11, 8, 21, False),  # The order was broken before the erasure.
        (11, 12, 13, False),  # It came while it was erased.
    ],
)
def test_the_checker_excuses_a_late_event_only_if_a_restore_undid_its_erasure(
    erased_at, overtaken_at, late_at, is_excused
):
    def request(number, arrived):
        made = datetime.fromtimestamp(1, timezone.utc).isoformat()
        event = {"id": number, "timestamp": made, "data": data_of("erasing", 0, number, None)}
        body, headers = json.dumps([event]).encode(), {"webhook-id": str(number)}
        return Delivery("/erasing", headers, body, True, arrived, 200)

    erasures = [(erased_at, mail_of(0, 9))] if erased_at else []
    requests, found = [request(10, overtaken_at), request(9, late_at)], Audit()
    times = Times([(10, 20)], [], [])
    checks = EventChecks(Evidence(lambda _: [], requests, {}, times, erasures, {}, 0), found)
    checks._owed["/erasing"] = {9, 10}
    checks.check_arrivals()
    assert (found.brought_back, found.faults["out of order"]) == (is_excused, not is_excused)
