"""The table of fields that the portal makes from a JSON schema."""

import json
from enum import Enum
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from celery_webhook_batch.web.portal.field_tables import MOST_ROWS, field_tables


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Card(BaseModel):
    """A card."""

    kind: Literal["card"]


class Bank(BaseModel):
    kind: Literal["bank"]
    iban: str


class Line(BaseModel):
    colours: list[Colour | None]
    parts: "list[Line]" = Field(description="What it is made of.")


class Order(BaseModel):
    lines: list[Line]
    payment: Annotated[Card | Bank, Field(discriminator="kind", description="How it is paid.")]
    refund: Bank | None
    prices: dict[str, float] = {}
    point: tuple[int, str]


def lines(schema):
    return [
        " | ".join(filter(None, [row["path"], row["type"], "optional" * row["is_optional"]]))
        + "".join(f" | {text}" for text in [row["description"], *row["notes"]] if text)
        for table in field_tables(schema)
        for row in table["rows"]
    ]


def test_nested_recursive_and_union_models():
    assert lines(Order.model_json_schema()) == [
        "lines | array of object",
        'lines[].colours | array of (string or null) | Values: `"red"`, `"blue"`.',
        "lines[].parts | array of object | What it is made of. | Has the same fields as `lines[]`.",
        "payment | object | How it is paid.",
        'payment.kind | string | Only if `payment.kind` is `"card"`. | Value: `"card"`.',
        'payment.kind | string | Only if `payment.kind` is `"bank"`. | Value: `"bank"`.',
        'payment.iban | string | Only if `payment.kind` is `"bank"`.',
        'refund | object or null | Has the same fields as `payment` if `payment.kind` is `"bank"`.',
        "prices | map of number | optional",
        "point | array",
        "point[0] | integer",
        "point[1] | string",
    ]


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        *((odd, []) for odd in (None, True, False, {}, [], "text", {"$ref": "#"}, {"type": 3})),
        ({"type": "string", "format": "uri"}, ["data | string (uri)"]),
        (
            {"items": {"properties": {"a": {}}}},
            ["data | array of object", "data[].a | any | optional"],
        ),
        (
            {"properties": {"a": {"$ref": "#"}}, "required": True},
            ["a | object | optional | Has the same fields as `data`."],
        ),
        (
            {"properties": {"a": {"$ref": "other.json"}, "b": {"type": "str"}, "c": 7, "d": False}},
            [f"{name} | unknown | optional" for name in "abc"],
        ),
        (
            {
                "allOf": [{"$ref": "#/definitions/a~1b"}, {"required": ["a"]}],
                "definitions": {
                    "a/b": {"properties": {"a": {"type": "integer", "nullable": True}}}
                },
            },
            ["a | integer or null"],
        ),
        (
            {"properties": {"a": True}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
            ["a | any | optional"],
        ),
    ],
)
def test_hand_written_schemas(schema, expected):
    assert lines(schema) == expected


@pytest.mark.parametrize("keyword", ["allOf", "anyOf", "prefixItems", "properties"])
def test_a_schema_that_unfolds_without_end_is_cut_and_says_so(keyword):
    def level(index):
        parts = [{"$ref": f"#/$defs/{index + 1}"}] * 9
        return {
            keyword: dict(zip("abcdefghi", parts, strict=True))
            if keyword == "properties"
            else parts
        }

    definitions = {str(index): level(index) for index in range(100)}
    [table] = field_tables({"properties": {"a": {"$ref": "#/$defs/0"}}, "$defs": definitions})
    assert table["is_cut"]
    assert len(table["rows"]) <= MOST_ROWS


KEYWORDS = st.sampled_from(
    [
        *("type", "properties", "items", "prefixItems", "required", "enum", "const", "allOf", "a"),
        *("anyOf", "oneOf", "$ref", "description", "title", "format", "additionalProperties"),
    ]
)
VALUES = st.sampled_from([None, True, False, 1, "object", "array", "#", "#/properties/a", "\ud800"])


@given(st.recursive(VALUES, lambda inner: st.lists(inner) | st.dictionaries(KEYWORDS, inner)))
def test_no_json_breaks_the_table(schema):
    json.dumps(field_tables({"properties": {"a": schema}}), ensure_ascii=False).encode()
