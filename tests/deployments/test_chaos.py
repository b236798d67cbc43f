import json
from datetime import datetime, timezone
from types import SimpleNamespace

import pytest

from celery_webhook_batch.testing import Delivery
from harness.chaos.audit import Auditor, Times
from harness.chaos.run import run
from harness.chaos.tenants import data_of, mail_of

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_a_short_fault_run_loses_nothing():
    buffered, published = result = run(events=60_000, fault_count=28, seed=1)
    assert result.clean, result
    assert (buffered.delivered, buffered.set_aside, bool(buffered.repeated)) == (50_998, 2, True)
    assert published.erased
    assert published.delivered == 16_000 - 2 * published.erased


def test_the_checker_catches_planted_bugs():
    buffered, published = run(events=40_000, fault_count=28, seed=2, planted=True)
    assert buffered.lost or buffered.doubled
    assert {"lost", "not erased"} <= published.faults.keys()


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
    empty_database = SimpleNamespace(execute=lambda _: [])
    auditor = Auditor(empty_database, {}, Times([(10, 20)], [], []), erasures)
    auditor._owed["/erasing"] = {9, 10}
    auditor._check_arrivals([request(10, overtaken_at), request(9, late_at)])
    found = auditor._found
    assert (found.brought_back, found.faults["out of order"]) == (is_excused, not is_excused)
