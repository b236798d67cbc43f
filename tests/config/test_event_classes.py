"""Typed entries of the catalogue: their schemas, their examples, and the data that they accept."""

import dataclasses
import json
import subprocess
import sys
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

import jsonschema
import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainSerializer,
    Tag,
    computed_field,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError
from sqlmodel import SQLModel
from typing_extensions import NotRequired, TypedDict

from celery_webhook_batch import ConfigurationError, InvalidEvent
from celery_webhook_batch.config.loading import load_settings
from celery_webhook_batch.hub.events import publishing
from harness.processes import QUICK_WORKER, celery

SECRET = "hunter2"


class Card(BaseModel):
    kind: Literal["card"]
    last_digits: str = Field(examples=["4242"], max_length=4)


class Invoice(BaseModel):
    kind: Literal["invoice"]


class Line(BaseModel):
    sku: str = Field(examples=["A-1"])
    parts: list["Line"] = []


class OrderPaid(BaseModel):
    """A customer has paid.

    The money has arrived.
    """

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="forbid")

    order_id: int = Field(examples=[42, 43], gt=0)
    total: Decimal = Field(examples=["19.90"])
    lines: list[Line]
    payment: Annotated[Card | Invoice, Field(discriminator="kind")]
    weight: float | None = None
    extras: Any = None

    @computed_field
    def line_count(self) -> int:
        return len(self.lines)

    @field_validator("extras")
    @classmethod
    def refuse_text(cls, value):
        if isinstance(value, str):
            raise ValueError(f"{value} is text")
        return value


@dataclasses.dataclass
class Shipped:
    at: datetime
    parcels: int = 1


class Refunded(TypedDict):
    """The money was returned."""

    order: Annotated[int, Field(serialization_alias="orderId")]
    reason: NotRequired[str]


CATALOGUE = {
    "order.paid": OrderPaid,
    "order.shipped": {"model": f"{__name__}.Shipped", "deprecated": "Use parcel.sent."},
    "order.refunded": {"model": Refunded, "example": {"order": "7"}},
    "untyped": "A description.",
}
GOOD = {"order_id": 1, "total": "1.50", "lines": [], "payment": {"kind": "invoice"}}
NOON = datetime(2027, 1, 1, 12, tzinfo=timezone.utc)


def sent(*items, catalogue=CATALOGUE):
    """Return each event's type and data, having checked the data against the type's schema."""
    settings = load_settings({"event_types": catalogue})
    events = [
        json.loads(body) for *_, body in publishing.compose(settings, items, "t", None, None).events
    ]
    for event in events:
        jsonschema.validate(event["data"], settings.event_types[event["type"]].schema or {})
    return [(event["type"], event["data"]) for event in events]


def entry_of(entry):
    return load_settings({"event_types": {"a": entry}}).event_types["a"]


def changed(**fields):
    event = OrderPaid(**GOOD)
    vars(event).update(fields)
    return event


def test_a_class_gives_the_description_the_example_and_the_schema():
    paid, shipped, refunded, untyped = load_settings(
        {"event_types": CATALOGUE}
    ).event_types.values()
    assert paid.description == "A customer has paid.\n\nThe money has arrived."
    assert paid.example == {
        "orderId": 42,
        "total": "19.90",
        "lines": [{"sku": "A-1", "parts": []}],
        "payment": {"kind": "card", "last_digits": "4242"},
        "weight": None,
        "extras": None,
        "lineCount": 1,
    }
    assert (paid.schema["required"], "additionalProperties" in paid.schema) == (
        [*paid.example],
        False,
    )
    assert (shipped.description, shipped.example, shipped.deprecated) == (
        "",
        None,
        "Use parcel.sent.",
    )
    assert (refunded.example, refunded.schema["required"]) == ({"orderId": 7}, ["orderId"])
    assert (untyped.description, untyped.model) == ("A description.", None)


def test_instances_dicts_and_objects_are_sent_alike_with_aliases():
    class WithSecret(OrderPaid):
        password: str

    row = type("Row", (), GOOD | {"password": SECRET})()
    by_alias = {to_camel(name): value for name, value in GOOD.items()}
    others = (GOOD, by_alias, row, WithSecret(**GOOD, password=SECRET))
    first, *rest = sent(OrderPaid(**GOOD), *(("Order.Paid", data) for data in others))
    assert (first[0], first[1]["orderId"], rest) == ("order.paid", 1, [first] * 4)
    assert sent(Shipped(NOON), ("order.refunded", Refunded(order=7))) == [
        ("order.shipped", {"at": "2027-01-01T12:00:00Z", "parcels": 1}),
        ("order.refunded", {"orderId": 7}),
    ]


def test_the_payload_of_an_untyped_event_keeps_its_field_names():
    assert sent(("untyped", OrderPaid(**GOOD)))[0][1]["order_id"] == 1


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (("order.paid", GOOD | {"order_id": SECRET}), "order_id: Input should be a valid integer"),
        (("order.paid", {"total": SECRET}), "orderId: Field required; total: "),
        (("order.paid", GOOD | {"lines": [{"sku": [SECRET]}]}), "lines.0.sku: "),
        (("order.paid", GOOD | {"payment": {"kind": SECRET}}), "payment: Input is not valid"),
        (("order.paid", GOOD | {"extras": SECRET}), "extras: Input is not valid"),
        (("order.paid", GOOD | {"extras": [SECRET, object()]}), "no JSON form"),
        (("order.paid", GOOD | {"weight": float("nan")}), "weight: Should be a finite number"),
        (("order.paid", SECRET), "The data: "),
        (("order.refunded", {"reason": SECRET}), "order: Field required"),
        (Shipped(NOON, SECRET), "parcels: Should be sent as integer"),
        (changed(order_id=-1), "orderId: Breaks the schema's rule 'exclusiveMinimum'"),
        (changed(weight=SECRET), "weight: "),
        (OrderPaid.model_construct(lines=[], extras=SECRET), "orderId: Field required"),
        (Card(kind="card", last_digits="1"), "Card is not the class of any type"),
        (type("Sub", (OrderPaid,), {})(**GOOD), "Sub is not the class of any type"),
    ],
)
def test_data_that_does_not_fit_is_refused_by_field_and_without_values(item, message):
    with pytest.raises(InvalidEvent, match=message) as refusal:
        sent(item)
    assert SECRET not in str(refusal.value)
    assert refusal.value.__suppress_context__ or not refusal.value.__context__


def test_data_that_holds_itself_or_repeats_itself_is_refused_quickly():
    looped, bomb = [], [1]
    looped.append(looped)
    for _ in range(60):
        bomb = [bomb, bomb]
    for extras, message in ((looped, "refers to itself"), (bomb, "too large")):
        with pytest.raises(InvalidEvent, match=message):
            sent(("order.paid", GOOD | {"extras": extras}))


@dataclasses.dataclass
class Unchecked:
    card: Card | None = None
    id: UUID | None = None
    at: datetime | None = None
    total: float = 0


class Mapped(BaseModel):
    scores: dict[str, float]
    name: str = ""

    @field_validator("name")
    @classmethod
    def refuse(cls, value):
        raise PydanticCustomError("value_error", "{name} is taken", {"name": value})


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (Unchecked(card={"kind": "card", "last_digits": "1", SECRET: SECRET}), r"\. card: "),
        (Unchecked(id=SECRET), r"\. id: "),
        (Unchecked(at=NOON.date()), r"\. at: "),
        (changed(lines=[{"sku": "a", "parts": [], "pw": SECRET}]), "lines.0: Has fields that"),
        (("mapped", {"scores": {SECRET: "x"}}), r"scores\.\*: Input should be"),
        (("mapped", {"scores": {SECRET: float("inf")}}), r"scores\.\*: Should be a finite"),
        (("mapped", {"scores": {}, "name": SECRET}), "name: Input is not valid"),
    ],
)
def test_no_undeclared_field_is_sent_and_no_key_is_quoted(item, message):
    with pytest.raises(InvalidEvent, match=message) as refusal:
        sent(item, catalogue=CATALOGUE | {"unchecked": Unchecked, "mapped": Mapped})
    assert SECRET not in str(refusal.value)


def test_unusual_but_valid_classes_are_accepted():
    class Money:
        pass

    class Wide(Invoice):
        note: str = ""

    class Event(BaseModel):
        model_config = ConfigDict(arbitrary_types_allowed=True)
        price: Annotated[Money, PlainSerializer(lambda _: "1 EUR", return_type=str)]
        paid: Annotated[
            Annotated[Invoice, Tag("Invoice")] | Annotated[Wide, Tag("Wide")],
            Discriminator(lambda value: type(value).__name__),
        ]
        wait: timedelta = timedelta(seconds=1.5)

    event, loose = Event(price=Money(), paid=Wide(kind="invoice")), Unchecked(id=str(uuid4()))
    [(_, data), _] = sent(event, loose, catalogue={"a": Event, "b": Unchecked})
    assert data == {"price": "1 EUR", "paid": {"kind": "invoice", "note": ""}, "wait": "PT1.5S"}


def test_a_failing_import_inside_the_models_module_is_named(tmp_path, monkeypatch):
    (tmp_path / "broken_shop").mkdir()
    (tmp_path / "broken_shop/events.py").write_text("import nope")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ConfigurationError, match="No module named 'nope'"):
        entry_of({"model": "broken_shop.events.Paid"})


def test_a_serialiser_that_contradicts_the_schema_is_noticed():
    class Lying(BaseModel):
        number: int

        @field_serializer("number")
        def as_text(self, number) -> int:
            return str(number)

    with pytest.raises(InvalidEvent, match="number: Should be sent as integer"):
        sent(Lying(number=1), catalogue={"a": Lying})


def test_a_class_of_two_types_needs_its_type_named():
    catalogue = {"a": Shipped, "b": Shipped}
    with pytest.raises(InvalidEvent, match=r"several event types \(a, b\)"):
        sent(Shipped(NOON), catalogue=catalogue)
    assert sent(("b", Shipped(NOON)), catalogue=catalogue)[0][0] == "b"


def with_examples(*whole, **field_options):
    class Event(BaseModel):
        model_config = ConfigDict(json_schema_extra={"examples": [*whole]} if whole else None)
        order: int = Field(serialization_alias="orderId", **field_options)
        name: str

    return Event


@pytest.mark.parametrize("key", ["order", "orderId"])
def test_the_classes_own_example_comes_before_its_fields(key):
    entry = entry_of(with_examples({key: 1, "name": "a"}, examples=[2]))
    assert entry.example == {"orderId": 1, "name": "a"}
    assert entry_of(with_examples(examples=[2])).lacks_example


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (with_examples({"order": 1}), "an example does not fit Event: name: Field required"),
        (with_examples({"order": 1, "name": "a"}, {"order": "x", "name": "a"}), "Event: order: "),
        (with_examples(examples=[1, "x"]), "Event: order: Input should be a valid integer"),
        ({"model": Shipped, "example": {}}, "does not fit Shipped: at: Field required"),
        ({"model": Shipped, "schema": {}}, 'either "model" or "schema"'),
        ({"model": "no_such.Module"}, "its model could not be imported"),
        ({"model": "a description"}, "must be a Pydantic 2 model"),
        (int, "must be a Pydantic 2 model"),
        (Shipped(NOON), "takes a class, a description, or a dict"),
        (dataclasses.make_dataclass("Odd", [("lock", type(sys.stdin))]), "Odd has no JSON schema"),
        (dataclasses.make_dataclass("Early", [("part", "Undefined")]), "Early has no JSON schema"),
        ({"deprecated": True}, "must be a sentence"),
    ],
)
def test_a_bad_entry_is_refused_with_its_type_and_its_cause(entry, message):
    with pytest.raises(ConfigurationError, match=message) as refusal:
        entry_of(entry)
    assert "'a'" in str(refusal.value)


def test_a_class_is_not_refused_for_examples_that_nobody_wrote():
    class Period(BaseModel):
        start: int = Field(examples=[5])
        end: int = 0

        @model_validator(mode="after")
        def ends_after_its_start(self):
            assert self.start < self.end
            return self

    class Row(SQLModel):
        total: Decimal
        name: str = None

    class Basket(BaseModel):
        id: int = Field(examples=[1])
        items: list[int]

        @model_validator(mode="after")
        def has_a_positive_first_item(self):
            assert self.items[0] > 0
            return self

    class NotEmpty(BaseModel):
        items: Annotated[list[int], AfterValidator(lambda items: [max(items)])]

    assert [entry_of(cls).lacks_example for cls in (Period, Row, Basket, NotEmpty)] == [True] * 4


def test_an_example_has_the_tag_of_a_union_even_if_that_has_a_default():
    class Cash(BaseModel):
        kind: Literal["cash"] = "cash"
        coins: int = Field(examples=[3])

    class Event(BaseModel):
        payment: Annotated[Cash | Invoice, Field(discriminator="kind")]

    assert entry_of(Event).example == {"payment": {"kind": "cash", "coins": 3}}


@pytest.mark.parametrize("shape", ["plain", "tagged", "in a list", "used twice", "nested"])
def test_a_wrong_example_in_any_member_of_a_union_is_refused(shape):
    def event_class(example):
        class Cash(BaseModel):
            type: Literal["cash"] = "cash"
            coins: int = Field(examples=[3])

        class Card(BaseModel):
            type: Literal["card"] = "card"
            digits: int = Field(examples=[example])
            backup: "Card | Cash | None" = None

        class Wallet(BaseModel):
            default: Cash | Card

        shapes = {
            "plain": Cash | Card,
            "tagged": Annotated[Cash | Card, Field(discriminator="type")],
            "in a list": Cash | list[Card],
            "used twice": list[Cash | Card] | dict[str, Card],
            "nested": Cash | Wallet,
        }

        class Event(BaseModel):
            payment: shapes[shape]

        return Event

    assert "coins" in str(entry_of(event_class(1234)).example)
    with pytest.raises(ConfigurationError, match="does not fit Event: in Card, digits: Input"):
        entry_of(event_class("many"))


def test_a_member_of_a_union_may_rely_on_the_class_around_it():
    class Currency(TypedDict):
        code: Annotated[str, Field(max_length=3, examples=["EUR "])]

    class Money(BaseModel):
        cents: int = Field(examples=["12 EUR"])

    def parse(value):
        return {"cents": value["cents"].split()[0]}

    class Event(BaseModel, str_strip_whitespace=True):
        currency: Currency | int
        price: Annotated[Money, BeforeValidator(parse)] | bool

    assert entry_of(Event).example == {"currency": {"code": "EUR"}, "price": {"cents": 12}}


@pytest.mark.parametrize("is_dataclass", [True, False])
def test_a_member_of_a_union_is_checked_even_if_it_is_no_model(is_dataclass):
    class Card(object if is_dataclass else TypedDict):
        digits: Annotated[int, Field(examples=["many"])]

    class Event(BaseModel):
        payment: with_examples(examples=[1]) | (
            dataclasses.dataclass(Card) if is_dataclass else Card
        )

    with pytest.raises(ConfigurationError, match="in Card, digits"):
        entry_of(Event)


def test_lists_and_nullable_or_optional_fields_need_no_example():
    class Event(BaseModel):
        id: int = Field(examples=[1])
        tags: list[str]
        labels: dict[str, str]
        note: str | None
        parent: "Event | None"
        optional: with_examples(examples=[2]) | None = None

    empty = {"tags": [], "labels": {}, "note": None, "parent": None, "optional": None}
    assert entry_of(Event).example == {"id": 1} | empty


def test_a_wrong_example_stops_a_worker_at_its_start(site):
    entry = {"model": "tests.config.test_event_classes.Shipped", "example": {}}
    site.configure(event_types={"order.shipped": entry})
    worker = site.process(celery(site.project, "worker", *QUICK_WORKER))
    worker.wait_for_output("'order.shipped': an example does not fit Shipped: at: Field required")


def test_a_project_with_no_typed_entry_does_not_import_pydantic():
    code = """
import sys
import celery_webhook_batch.cli.webhooks, celery_webhook_batch.contrib.sqlalchemy.publishing
import celery_webhook_batch.testing, celery_webhook_batch.web.portal.routes
import celery_webhook_batch.web.api.routes
from celery_webhook_batch.config.loading import load_settings
from celery_webhook_batch.hub.events import publishing

settings = load_settings({"event_types": {"a": {"example": 1, "schema": {}}}})
publishing.compose(settings, [("a", {"n": 1})], "t", None, None)
assert not {"pydantic", "pydantic_core", "jsonschema_rs"} & set(sys.modules)

sys.modules["pydantic"] = None
try:
    load_settings({"event_types": {"a": dict}})
except Exception as error:
    print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "pip install 'celery-webhook-batch[pydantic]'" in output


USERS_CODE = """
from dataclasses import dataclass
from typing import Any, TypedDict

from django.dispatch import Signal
from pydantic import BaseModel
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from celery_webhook_batch.contrib import django, sqlalchemy
from celery_webhook_batch.testing import capture_events

class Paid(BaseModel):
    order: int

@dataclass(frozen=True)
class Shipped:
    order: int

class Refunded(TypedDict):
    order: int

@django.publish_on(Signal())
def paid(order: int, **_: Any) -> tuple[str, Paid] | None:
    return "t", Paid(order=order)

async def use(session: Session, async_session: AsyncSession) -> list[str]:
    payments = [Paid(order=1)]
    with capture_events() as captured:
        orders: list[int] = [event.order for event in captured.instances(Paid, "t")]
    django.publish("order.paid", tenant="t")  # type: ignore[call-overload]
    django.publish(Refunded(order=1), tenant="t")  # type: ignore[call-overload]
    return [
        django.publish(Paid(order=orders[0]), tenant="t"),
        django.publish(event_type="a", data=Refunded(order=1), tenant=7),
        await django.apublish(Shipped(1), tenant="t", ordering_key=1),
        *django.publish_many(payments, tenant="t"),
        *await django.apublish_many([Paid(order=1), Shipped(1), ("a", 1)], tenant="t"),
        sqlalchemy.publish(session, Shipped(1), tenant="t", idempotency_key="k"),
        await sqlalchemy.apublish(async_session, Paid(order=1), tenant="t"),
        *sqlalchemy.publish_many(session, [Paid(order=1), Shipped(1)], tenant="t"),
        *await sqlalchemy.apublish_many(async_session, payments, tenant="t"),
    ]
"""


@pytest.mark.slow
def test_a_users_calls_pass_strict_type_checking(tmp_path):
    (tmp_path / "shop.py").write_text(USERS_CODE)
    command = [sys.executable, "-m", "mypy", "--strict", "shop.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.startswith("Success"), result.stdout + result.stderr
