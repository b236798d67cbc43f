"""How `watch` compares and sends the values of a column, whichever ORM has read them."""

from decimal import Decimal

import pytest

from celery_webhook_batch.hub.events.watched_values import as_sent, is_same


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (Decimal("1.0"), Decimal("1.00"), True),
        (Decimal("NaN"), Decimal("NaN"), True),
        (float("nan"), float("nan"), True),
        (float("nan"), float("inf"), False),
        (float("nan"), "NaN", False),
        (1, 1.0, True),
        (1, True, False),
        (None, "", False),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, True),
        ({"a": [0]}, {"a": [False]}, False),
        ({"a": None}, {}, False),
        ([1], [1, 1], False),
        (memoryview(b"a").cast("c"), b"a", True),
        (object(), object(), False),
    ],
)
def test_values_are_the_same_if_they_mean_the_same_to_a_receiver(old, new, expected):
    assert is_same(old, new) is is_same(new, old) is expected


@pytest.mark.parametrize(
    ("stored", "sent"),
    [
        (Decimal("1E-7"), "0.0000001"),
        (Decimal("NaN"), "NaN"),
        (float("-inf"), "-Infinity"),
        ([b"\xff", None], ["/w==", None]),
    ],
)
def test_values_that_json_lacks_are_sent_as_strings(stored, sent):
    assert as_sent(stored) == sent
