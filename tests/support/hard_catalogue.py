"""A catalogue with every kind of schema that is hard to put into an OpenAPI document."""

import dataclasses
import enum
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, TypeVar
from uuid import UUID

from pydantic import BaseModel, Field, computed_field, create_model
from typing_extensions import TypeAliasType

T = TypeVar("T")
Json = TypeAliasType("Json", "dict[str, Json] | list[Json] | str | int | None")


class Country(BaseModel):
    code: str


class Address(BaseModel):
    country: Country


class Card(BaseModel):
    method: Literal["card"] = "card"
    last4: str


class Transfer(BaseModel):
    method: Literal["sepa", "swift"]
    iban: str


class OrderStatus(enum.Enum):
    OPEN = "open"
    PAID = "paid"


class Order(BaseModel):
    status: Literal["new", "old"]  # A generator would also call this enum `OrderStatus`.
    stage: OrderStatus = OrderStatus.PAID
    ship_to: Address = Field(Address(country=Country(code="DE")), serialization_alias="shipTo")


class OrderPaid(BaseModel):
    """An order was paid."""

    order: Order
    total: Decimal
    payment: Annotated[Card | Transfer, Field(discriminator="method")]
    paid_at: datetime
    key: UUID | None = None

    @computed_field
    def is_large(self) -> bool:
        return self.total > 100


class Category(BaseModel):
    name: str
    children: list["Category"] = []
    parent: "Category | None" = None


class Page(BaseModel, Generic[T]):
    items: list[T]


class First(BaseModel):
    version: Literal[1]


class Second(BaseModel):
    version: Literal[2]


class Cash(BaseModel):
    method: Literal["cash"]
    versioned: Annotated[First | Second, Field(discriminator="version")]


#: The same text as `Address`, but with another `Country` inside.
OtherCountry = create_model("Country", number=(int, ...))
OtherAddress = create_model("Address", country=(OtherCountry, ...))
#: The API has a schema with this name.
Event = create_model("Event", note=(str, ...))


@dataclasses.dataclass
class CustomerMoved:
    to: OtherAddress
    event: Event


class Leaf(BaseModel):
    op: Literal["leaf"]


class Both(BaseModel):
    op: Literal["both"]
    parts: list["Rule"]


Rule = TypeAliasType("Rule", Annotated[Leaf | Both, Field(discriminator="op")])


class Oddities(BaseModel):
    page: Page[Address]
    anything: Json
    pair: tuple[int, str]
    labels: dict[str, Any]
    by_name: dict[str, Address]
    mixed: Literal["a", 1, None]
    cased: Literal["m", "M"]
    ratio: Literal[0.5, 1.5]
    limit: Literal["none"] | int
    raw: bytes
    untyped: list
    rule: Rule
    sign: Literal["+", "1st", "a b"]
    step: Literal[-1, 0, 1] | None
    nested: Annotated[
        Annotated[Card | Transfer, Field(discriminator="method")] | Cash,
        Field(discriminator="method"),
    ]


DRAFT_7 = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "$id": "https://shop.example/comment.json",
    "title": "Event",
    "type": "object",
    "required": ["text"],
    "properties": {
        "text": {"type": "string", "description": 'Holds "$ref": "#/x", and */ too.'},
        "title": {"$ref": "#/properties/text"},
        "replies": {"type": "array", "items": {"$ref": "#"}},
        "author": {"$ref": "comment.json#/definitions/a~1person"},
        "score": {"$ref": "#score"},
        "place": {"type": "array", "items": [{"type": "number"}], "additionalItems": False},
        "extra": True,
        "pinned": {"const": True},
        "votes": {"type": ["array", "null"], "items": {"properties": {"by": {"type": "string"}}}},
        "link": {"type": ["object", "string"], "properties": {"to": {"enum": ["a", "b"]}}},
        "origin": {"oneOf": [{"$ref": "another.json"}, {"type": "null"}]},
        "$ref": {"type": "string"},
        "edit": {"type": ["object", "null"], "properties": {"by": {"type": "string"}}},
    },
    "dependencies": {"title": ["text"]},
    "definitions": {
        "a/person": {
            "allOf": [
                {"$ref": "#/definitions/named"},
                {"properties": {"role": {"enum": ["staff", "guest"]}}},
            ]
        },
        "named": {"type": "object", "properties": {"name": {"type": "string", "default": 0}}},
        "score": {"$id": "#score", "type": "integer"},
    },
}
_HOME = {"country": {"code": "DE"}}
CATALOGUE = {
    "order.paid": {
        "model": OrderPaid,
        "example": {
            "order": {"status": "new"},
            "total": "19.90",
            "payment": {"method": "swift", "iban": "DE02"},
            "paid_at": "2026-01-02T03:04:05Z",
        },
    },
    "category.changed": {"model": Category, "example": {"name": "a", "children": [{"name": "b"}]}},
    "customer.moved": {
        "model": CustomerMoved,
        "example": {"to": {"country": {"number": 49}}, "event": {"note": "n"}},
    },
    "3d/odd:v2": {
        "model": Oddities,
        "example": {
            "page": {"items": [_HOME]},
            "anything": {"a": [1, {"b": None}]},
            "pair": [1, "a"],
            "labels": {"a": 1},
            "by_name": {"home": _HOME},
            "mixed": 1,
            "cased": "M",
            "ratio": 1.5,
            "limit": 3,
            "raw": "abc",
            "untyped": [1],
            "rule": {"op": "both", "parts": [{"op": "leaf"}]},
            "sign": "+",
            "step": -1,
            "nested": {"method": "cash", "versioned": {"version": 2}},
        },
    },
    "comment.added": {
        "schema": DRAFT_7,
        "example": {
            "text": "a",
            "replies": [{"text": "b", "edit": None}],
            "author": {"name": "Ada", "role": "staff"},
            "score": 1,
            "origin": None,
            "place": [1.5],
            "edit": {"by": "Ada"},
        },
    },
    "order_paid": {"description": "An order was paid.", "deprecated": "Use order.paid."},
    "größe.geändert": {"schema": {"type": "array"}, "example": [1]},
    "unknown": {"schema": True},
}
