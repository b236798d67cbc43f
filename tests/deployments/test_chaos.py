import pytest

from harness.chaos.run import run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_a_short_fault_run_loses_nothing():
    result = run(events=60_000, fault_count=30, seed=1)
    assert result.clean, result
    assert (result.delivered, result.set_aside, bool(result.repeated)) == (59_998, 2, True)


def test_the_checker_catches_a_planted_bug():
    result = run(events=40_000, fault_count=30, seed=2, planted=True)
    assert result.lost or result.doubled
    assert not result.clean
