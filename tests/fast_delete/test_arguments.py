import datetime as dt
import uuid
from decimal import Decimal
from types import SimpleNamespace

import pytest
from kombu.utils import json

from celery_webhook_batch.fast_delete.arguments import having

KWARGS = {
    "at": dt.datetime(2026, 3, 1, 9, 30, tzinfo=dt.timezone.utc),
    "naive": dt.datetime(2026, 3, 1),
    "day": dt.date(2026, 3, 1),
    "time": dt.time(9, 30),
    "price": Decimal("9.90"),
    "id": uuid.UUID(int=10),
    "live": True,
    "large": 2**53,
    "mixed": [1, {"a": 0.1}],
    "opts": {"sim": 7, "a.b": [1, {"c": "x"}]},
}


def matches(typed):
    task = SimpleNamespace(args=(), kwargs=json.loads(json.dumps(KWARGS)))
    return having([], dict([typed.split("=")]))(task)


@pytest.mark.parametrize(
    "typed",
    [
        *["at=2026-03-01T09:30:00+00:00", "at=2026-03-01T09:30Z", "at=2026-03-01 10:30:00+01:00"],
        *["naive=2026-03-01T00:00", "day=2026-03-01", "time=09:30", "price=9.9", "live=TRUE"],
        *[f"id={'0' * 31}A", "opts.sim=7", "opts.a.b.1.c=x"],
        *[f"large={2**53}.0", 'mixed=[1.0,{"a":0.10}]'],
    ],
)
def test_a_value_matches_as_people_type_it(typed):
    assert matches(typed)


@pytest.mark.parametrize(
    "typed",
    [
        *["at=2026-03-01T09:30:00", "at=2026-03-01T09:30:00+01:00", "at=2026-03-01", "at=soon"],
        *["naive=2026-03-01", "day=2026-03", "price=9.91", "price=sNaN", "live=1", "id=10"],
        *["opts.sim=70", "opts.sim.x=7", "sim=7", "opts.other=null", "opts.sim=true"],
        *[
            f"large={2**53 + 1}.0",
            'mixed=[true,{"a":0.1}]',
            pytest.param("large=" + "[" * 5000, id="deep"),
        ],
    ],
)
def test_a_different_value_does_not_match(typed):
    assert not matches(typed)
