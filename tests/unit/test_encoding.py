import dataclasses
import datetime as dt
import enum
import json
import uuid
from decimal import Decimal

import pytest

from celery_webhook_batch import InvalidEvent, UnknownApp
from celery_webhook_batch.encoding import clean_app_id, encode_event


class Colour(enum.Enum):
    RED = "red"


class Partner(str, enum.Enum):
    ACME = "acme"


@dataclasses.dataclass
class Line:
    price: Decimal
    colour: Colour


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (None, "null"),
        ({"a": [1, 2.5, "é\n"]}, '{"a":[1,2.5,"é\\n"]}'),
        (dt.datetime(2030, 1, 2, 3, 4, tzinfo=dt.timezone.utc), '"2030-01-02T03:04:00+00:00"'),
        ([dt.date(2030, 1, 2), dt.time(3, 4)], '["2030-01-02","03:04:00"]'),
        (uuid.UUID(int=1), '"00000000-0000-0000-0000-000000000001"'),
        (Line(Decimal("1.10"), Colour.RED), '{"price":"1.10","colour":"red"}'),
        (2**80, str(2**80)),
        ("\ud800", '"\\ud800"'),
    ],
)
def test_values_serialise_as_people_expect(event, expected):
    assert encode_event(event, 1000) == expected.encode()
    json.loads(expected)


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"a": [1, float("nan")]}, r"event\['a'\]\[1\].*NaN"),
        ({"file": b"x"}, r"event\['file'\].*bytes has no JSON form"),
        ({1, 2}, "set has no JSON form"),
        (Decimal("NaN"), "not a finite number"),
        ({(1, 2): 3}, "keys must be"),
        ("x" * 1000, "1,002 bytes.*webhook_batch_max_event_bytes"),
    ],
)
def test_what_is_not_json_is_refused_with_its_place(event, message):
    with pytest.raises(InvalidEvent, match=message):
        encode_event(event, 1000)


def test_circular_and_bottomless_events_are_refused():
    circular, deep = [], []
    circular.append(circular)
    for _ in range(100_000):
        deep = [deep]
    for event in (circular, deep):
        with pytest.raises(InvalidEvent):
            encode_event(event, 2**30)


@pytest.mark.parametrize(
    ("given", "expected"),
    [(7, "7"), (uuid.UUID(int=0), str(uuid.UUID(int=0))), (Partner.ACME, "acme"), ("a}{b", "a}{b")],
)
def test_app_ids_become_strings(given, expected):
    assert clean_app_id(given) == expected


@pytest.mark.parametrize("app_id", ["", None, True, 1.5, b"a", "é" * 128, "\ud800"])
def test_malformed_app_ids_are_refused(app_id):
    with pytest.raises(UnknownApp, match="An app id"):
        clean_app_id(app_id)
