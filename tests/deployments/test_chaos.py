import pytest

from harness.chaos.run import run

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
