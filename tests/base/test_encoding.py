import array
import dataclasses
import datetime as dt
import enum
import functools
import itertools
import json
import uuid
from collections import UserList, deque
from decimal import Decimal
from ipaddress import ip_interface
from pathlib import PurePosixPath
from types import MappingProxyType
from typing import Any
from zoneinfo import ZoneInfo

import asyncpg
import netaddr
import phonenumbers
import psycopg.types.range
import psycopg2.extras
import pydantic
import pytest
import sqlmodel
from django.db.models.fields.files import FieldFile, FileField
from django.utils.datastructures import MultiValueDict
from hypothesis import given
from hypothesis import strategies as st
from moneyed import Money
from sqlalchemy.dialects.postgresql import Range
from sqlalchemy.orm import registry
from starlette.datastructures import QueryParams
from werkzeug.datastructures import MultiDict

from celery_webhook_batch import InvalidEvent, UnknownApp
from celery_webhook_batch.base.encoding import clean_app_id, encode_event


class Colour(enum.Enum):
    RED = "red"


class Partner(str, enum.Enum):
    ACME = "acme"


class Order(pydantic.BaseModel):
    total: float = 1.5
    card: pydantic.SecretStr = pydantic.SecretStr("4242")
    link: pydantic.AnyUrl = pydantic.AnyUrl("https://shop.test")
    scan: bytes | None = None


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
        ({"v": dt.timedelta(minutes=90)}, '{"v":"PT1H30M"}'),
        ([{10, 9}, frozenset("ba"), deque([1]), range(2)], '[[9,10],["a","b"],[1],[0,1]]'),
        ({uuid.UUID(int=1): 1}, '{"00000000-0000-0000-0000-000000000001":1}'),
        ({dt.date(2030, 1, 2): 1, Colour.RED: 2, (1, "a"): 3}, '{"2030-01-02":1,"red":2,"1,a":3}'),
        ([(n for n in range(2)), {Decimal("1.0"): 1}], '[[0,1],{"1.0":1}]'),
        ([MappingProxyType({"a": 1}), array.array("i", [1])], '[{"a":1},[1]]'),
        ([ip_interface("10.0.0.1/8"), PurePosixPath("/a")], '["10.0.0.1/8","/a"]'),
        ({"q": [MultiValueDict({"a": [1, 2], "b": [3]})]}, '{"q":[{"a":[1,2],"b":3}]}'),
        (Line(1, MultiDict([("a", 1), ("a", 2)])), '{"price":1,"colour":{"a":[1,2]}}'),
        (QueryParams("a=1&a=2&b=3"), '{"a":["1","2"],"b":"3"}'),
        *(
            (date_range, '{"lower":"2030-01-02","upper":null,"bounds":"[)","empty":false}')
            for kind in (psycopg.types.range.Range, psycopg2.extras.DateRange, asyncpg.Range, Range)
            for date_range in [kind(dt.date(2030, 1, 2), None)]
        ),
        ([netaddr.IPNetwork("10.0.0.0/8"), netaddr.EUI(1)], '["10.0.0.0/8","00-00-00-00-00-01"]'),
        (ZoneInfo("UTC"), '"UTC"'),
        (Money("1.10", "EUR"), '{"amount":"1.10","currency":"EUR"}'),
        (phonenumbers.parse("020 7946 0000", "GB"), '"+442079460000"'),
        (FieldFile(None, FileField(), "a/b.pdf"), '"a/b.pdf"'),
        (Order(), '{"total":1.5,"card":"**********","link":"https://shop.test/","scan":null}'),
        ([Order().card, Order().link], '["**********","https://shop.test/"]'),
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
        (object(), "object has no JSON form"),
        ({"a": {b"x"}}, "bytes has no JSON form"),
        ({b"key": 1}, "bytes has no JSON form"),
        ({"order": Order(total=float("nan"))}, r"event\['order'\].*not a finite number"),
        (Order(scan=b"x"), "bytes has no JSON form"),
        ({uuid.UUID(int=1): 1, str(uuid.UUID(int=1)): 2}, "keys are the same"),
        (itertools.count(), "webhook_batch_max_event_bytes"),
        (Decimal("NaN"), "not a finite number"),
        ({frozenset(): 3}, "cannot be a key"),
        ("x" * 1000, "1,002 bytes.*webhook_batch_max_event_bytes"),
    ],
)
def test_what_is_not_json_is_refused_with_its_place(event, message):
    with pytest.raises(InvalidEvent, match=message):
        encode_event(event, 1000)


def nested(wrap, times):
    return functools.reduce(lambda inner, _: wrap(inner), range(times), 0)


class Node(pydantic.BaseModel):
    parts: Any


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: [x],
        lambda x: {"a": x},
        lambda x: Line(x, 0),
        lambda x: Node(parts=x),
        lambda x: iter([x]),
    ],
    ids=["list", "dict", "dataclass", "model", "iterator"],
)
def test_data_can_be_a_hundred_levels_deep(wrap):
    assert encode_event(nested(wrap, 100), 2**20)
    for levels in (101, 5000):
        with pytest.raises(InvalidEvent, match="more than 100 levels"):
            encode_event(nested(wrap, levels), 2**20)


def test_an_event_that_holds_itself_is_refused():
    circular = []
    circular.append(circular)
    with pytest.raises(InvalidEvent, match="holds itself"):
        encode_event(circular, 2**30)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nested(lambda x: [x, x], 60),
        lambda: nested(lambda x: {"a": x, Colour.RED: x}, 60),
        lambda: nested(lambda x: Line(x, x), 60),
        lambda: nested(lambda x: UserList([x, {1: x}.values()]), 30),
        lambda: nested(lambda x: Node(parts=[x, x]), 40),
        lambda: Node(parts=nested(lambda x: [x, x], 60)),
        lambda: ["x" * 2**22] * 2**20,
        lambda: [{"x" * 2**22: 1}] * 2**20,
    ],
)
def test_data_that_repeats_its_parts_is_refused_before_it_is_spelled_out(make):
    with pytest.raises(InvalidEvent, match="webhook_batch_max_event_bytes"):
        encode_event(make(), 8 * 2**20)


def test_iterators_share_one_limit():
    with pytest.raises(InvalidEvent, match="webhook_batch_max_event_bytes"):
        encode_event((iter(range(40_000)) for _ in itertools.count()), 100_000)


def test_an_expired_sqlmodel_row_is_sent_whole_or_refused():
    class Table(sqlmodel.SQLModel, registry=registry()):
        pass

    class Invoice(Table, table=True):
        id: int | None = sqlmodel.Field(default=None, primary_key=True)
        total: int

    engine, invoice = sqlmodel.create_engine("sqlite://"), Invoice(total=5)
    Table.metadata.create_all(engine)
    with sqlmodel.Session(engine) as session:
        session.add(invoice)
        session.commit()
        session.add(unfinished := Invoice())
        assert json.loads(encode_event(invoice, 99)) == {"id": 1, "total": 5}
        session.expunge(unfinished)
        session.commit()
        assert json.loads(encode_event(Node(parts=deque([invoice])), 99))["parts"] == [
            {"id": 1, "total": 5}
        ]
        session.commit()
        holder = dataclasses.make_dataclass("Holder", ["row"], slots=True)(invoice)
        assert b'"total":5' in encode_event(Node(parts=[holder]), 99)
        session.commit()
    with pytest.raises(InvalidEvent, match="'id' of Invoice is not loaded"):
        encode_event({"invoice": invoice}, 99)
    engine.dispose()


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


@given(st.timedeltas(-dt.timedelta(days=9999), dt.timedelta(days=9999)))
def test_a_duration_reads_back_as_iso_8601(delta):
    assert pydantic.TypeAdapter(dt.timedelta).validate_json(encode_event(delta, 99)) == delta
