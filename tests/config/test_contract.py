"""The comparison of schemas, and the contract file."""

import copy
import json
import random
import uuid
from typing import Annotated, Literal

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field, create_model

from celery_webhook_batch.config import catalogue
from celery_webhook_batch.config.contract import document
from tests.support.variants import first_and_variants

STR, INT, NUM, NULL = ({"type": name} for name in ("string", "integer", "number", "null"))
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def obj(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def array(items, **more):
    return {"type": "array", "items": items, **more}


def union(*members):
    return {"anyOf": list(members)}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def tagged(tag, **fields):
    return obj(kind={"const": tag}, **fields)


def contract(entry):
    entry = entry if isinstance(entry, type) else {"schema": entry}
    return document.contract_of(catalogue.parse({"t": entry}))


def findings(old, new):
    recorded = document.parse(document.render(contract(old)).encode())
    return [str(found).removeprefix("t: ") for found in document.check(recorded, contract(new))]


#: Each change fails with this finding, and the opposite change passes.
WIDENINGS = [
    (obj(a=STR), {"type": "object"}, "data.a: was removed or renamed"),
    (obj(a=STR), {**obj(a=STR), "required": []}, "data.a: became optional"),
    (obj(a=STR), obj(a=union(STR, NULL)), "data.a: became nullable"),
    (STR, {**STR, "nullable": True}, "data: became nullable"),
    (STR, union(STR, INT), "data: was string, and can now also be integer"),
    (array(INT), array(NUM), "data[]: was an integer, and can now have a fraction"),
    ({"enum": ["a"]}, {"enum": ["a", "b"]}, 'data: has the new value "b"'),
    ({"const": True}, {"type": "boolean"}, "data: has the new value false"),
    ({"enum": ["a"]}, STR, "data: is no longer limited to its listed values"),
    ({**INT, "maximum": 5}, {**INT, "maximum": 6}, 'data: its "maximum" was 5, and is now 6'),
    ({**STR, "maxLength": 5}, STR, 'data: its "maxLength" was 5, and is now gone'),
    ({**STR, "format": "date"}, STR, 'data: its "format" was "date", and is now gone'),
    (array(STR, uniqueItems=True), array(STR), "data: can now have the same item twice"),
    (
        {**NUM, "multipleOf": 0.1},
        {**NUM, "multipleOf": 0.01},
        "data: is no longer always a multiple of 0.1",
    ),
    (
        {"additionalProperties": obj(a=STR, b=STR)},
        {"additionalProperties": obj(a=STR)},
        "data.*.b: was removed or renamed",
    ),
    (
        {"patternProperties": {"^a": STR}},
        {"patternProperties": {"^a": union(STR, NULL)}},
        "data.*: became nullable",
    ),
    (array([STR, STR]), array([STR, union(STR, NULL)]), "data[1]: became nullable"),
    (obj(**{"a.b": STR}), obj(), 'data["a.b"]: was removed or renamed'),
    (obj(title=STR), obj(), "data.title: was removed or renamed"),
    (
        {"oneOf": [tagged("a"), tagged("b")]},
        {"oneOf": [tagged("a"), tagged("b"), tagged("c")]},
        'data: has a new union member, whose kind is "c"',
    ),
    (
        {"oneOf": [tagged("a", x=STR), tagged("b", x=STR)]},
        {"oneOf": [tagged("a", x=STR), tagged("b")]},
        "data.x: was removed or renamed",
    ),
    (
        union(obj(a=STR), obj(b=STR)),
        union(obj(a=STR), obj(b=STR), obj(c=STR)),
        "data: has a new union member",
    ),
    (
        union(obj(a=STR, b=STR), obj(a=STR)),
        union(obj(a=STR), obj(a=STR)),
        "data.b: was removed or renamed",
    ),
    ({**STR, "pattern": "^a"}, STR, 'data: cannot be judged, because its "pattern" is gone'),
    (STR, None, "data: cannot be judged, because it no longer has a schema"),
]


@pytest.mark.parametrize(("narrow", "wide", "finding"), WIDENINGS)
def test_a_schema_may_narrow_but_not_widen(narrow, wide, finding):
    assert findings(narrow, wide) == [finding]
    assert findings(wide, narrow) == []


@pytest.mark.parametrize(
    ("old", "new", "finding"),
    [
        (obj(a=INT), obj(a=STR), "data.a: changed its type from integer to string"),
        ({"const": 1}, {"const": True}, "data: changed its type from integer to boolean"),
        (
            union(tagged("a", x=STR), tagged("b")),
            union(tagged("a", x=INT), tagged("b")),
            "data.x: changed its type from string to integer",
        ),
        (
            union(obj(x=STR), obj(y=STR)),
            union(obj(x=INT), obj(y=STR)),
            "data.x: changed its type from string to integer",
        ),
        (
            tagged("a", x=STR),
            union(tagged("a", x=STR), tagged("b")),
            'data: has a new union member, whose kind is "b"',
        ),
        (
            {"$recursiveRef": "#"},
            STR,
            'data: cannot be judged, because in the file, it uses "$recursiveRef"',
        ),
        (union(STR, NULL), NULL, "data: is now always null"),
        (
            union(obj(a=STR, b=STR), obj(a=STR)),
            union(obj(a=STR, b=INT), obj(a=STR)),
            "data.b: changed its type from string to integer",
        ),
        (
            {"additionalProperties": STR},
            {"additionalProperties": STR, "properties": {"a": INT}},
            "data.a: changed its type from string to integer",
        ),
        (
            {"not": ref("A"), "$defs": {"A": STR}},
            {"not": ref("A"), "$defs": {"A": INT}},
            'data: cannot be judged, because its "not" changed',
        ),
        (
            {"$ref": "a.json"},
            {"$ref": "b.json"},
            'data: cannot be judged, because its "$ref" changed',
        ),
        (STR, ref("A"), "data: cannot be judged, because its reference '#/$defs/A' leads nowhere"),
        (
            STR,
            {"$ref": "#"},
            "data: cannot be judged, because it has a reference that leads only to itself",
        ),
        (
            STR,
            union(STR, {"$ref": "#"}),
            "data: cannot be judged, because a union has itself as a member",
        ),
        (
            STR,
            {"type": "str"},
            'data: cannot be judged, because its "type" has the invalid value ["str"]',
        ),
        (STR, {"$dynamicRef": "#a"}, 'data: cannot be judged, because it uses "$dynamicRef"'),
        (
            {"oneOf": [INT, NUM]},
            INT,
            'data: cannot be judged, because its "oneOf" changed, '
            "and a value may fit several members",
        ),
    ],
)
def test_a_change_is_named(old, new, finding):
    assert findings(old, new) == [finding]
    assert findings(new, new) == []


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({**ref("A"), "$defs": {"A": obj(a=STR)}}, obj(a=STR)),
        ({"allOf": [{"$ref": "#/definitions/B"}], "definitions": {"B": STR}}, STR),
        ({"$ref": "#a", "$defs": {"A": {"$anchor": "a", **STR}}}, STR),
        ({"$ref": "#/components/a~1b", "components": {"a/b": STR}}, STR),
        (
            {
                "$schema": DRAFT_7,
                "$ref": "#/definitions/A",
                "maxLength": 1,
                "definitions": {"A": STR},
            },
            STR,
        ),
        ({"type": ["string", "null"]}, union(NULL, STR)),
        ({"const": "a", "enum": ["a"], **STR}, {"const": "a"}),
        ({"enum": ["a", 1.0, None]}, union({"const": 1}, {"const": "a"}, NULL)),
        (
            {"type": "object", "additionalProperties": True},
            {"type": "object", "additionalProperties": {}},
        ),
        ({**INT, "minimum": 0, "exclusiveMinimum": True}, {**INT, "minimum": 1}),
        (
            array([STR], additionalItems=False),
            {"type": "array", "prefixItems": [STR], "maxItems": 1},
        ),
        ({"allOf": [obj(a=STR), obj(b=INT)]}, obj(b=INT, a=STR)),
        ({"oneOf": [tagged("a"), tagged("b")]}, union(tagged("b"), tagged("a"))),
        ({"not": ref("A"), "$defs": {"A": union(STR, INT)}}, {"not": union(INT, STR)}),
        (obj(a=array({"$ref": "#"})), obj(a=array(obj(a=array({"$ref": "#"}))))),
        ({"$dynamicRef": "#a", "title": "A"}, {"$dynamicRef": "#a", "title": "B"}),
    ],
)
def test_another_spelling_passes(first, second):
    assert findings(first, second) == findings(second, first) == []


def test_a_field_may_be_added_to_a_closed_object():
    closed = {"additionalProperties": False}
    assert findings(obj(a=STR) | closed, obj(a=STR, b=STR) | closed) == []


def test_recursive_models_are_compared_by_their_meaning():
    class Leaf(BaseModel):
        kind: Literal["leaf"] = "leaf"
        size: int

    class Branch(BaseModel):
        kind: Literal["branch"] = "branch"
        children: "list[Annotated[Leaf | Branch, Field(discriminator='kind')]]"

    class File(BaseModel):
        kind: Literal["leaf"] = "leaf"
        size: int
        name: str

    class Folder(BaseModel):
        kind: Literal["branch"] = "branch"
        children: "list[Annotated[Folder | File, Field(discriminator='kind')]]"

    assert findings(Branch, Folder) == []
    assert findings(Folder, Branch)[0] == "data.children[].name: was removed or renamed"


def test_a_change_in_a_recursive_definition_is_listed_once_for_each_use():
    def tree(value):
        node = obj(next=union(ref("Node"), NULL), value=value)
        return {**obj(next=union(ref("Node"), NULL), last=ref("Node")), "$defs": {"Node": node}}

    assert findings(tree(STR), tree(union(STR, NULL))) == [
        "data.last.value: became nullable",
        "data.next.value: became nullable",
    ]


def test_a_deep_schema_with_countless_paths_is_compared():
    def chain(last):
        levels = {
            f"L{n}": union(obj(a=ref(f"L{n + 1}"), b=ref(f"L{n + 1}")), obj(c=ref(f"L{n + 1}")))
            for n in range(300)
        }
        return {**ref("L0"), "$defs": {**levels, "L300": last}}

    assert findings(chain(NUM), chain(INT)) == []
    found = findings(chain(INT), chain(NUM))
    assert {line.partition(": ")[2] for line in found} == {
        "was an integer, and can now have a fraction"
    }


def test_a_wide_union_is_compared():
    def wide(value):
        return {"oneOf": [tagged(f"k{n}", x=value) for n in range(200)]}

    assert findings(wide(STR), wide(union(STR, NULL))) == ["data.x: became nullable"]


def test_unions_that_multiply_fail_only_when_they_change():
    def product(count):
        return {
            "allOf": [union(obj(**{f"a{n}": STR}), obj(**{f"b{n}": STR})) for n in range(count)]
        }

    assert findings(obj(a=product(40)), obj(a=product(40), b=STR)) == []
    assert findings(obj(a=product(40)), obj(a=product(39))) == [
        "data.a: cannot be judged, because its unions have more than 5,000 combinations"
    ]


def test_the_file_does_not_depend_on_order_or_documentation():
    def text(order):
        word = uuid.uuid4().hex
        fields = {
            "id": (str, Field(description=word, examples=[word], json_schema_extra={"x": word})),
            "state": (Literal[("a", "é")[::order]], "a"),
            "note": (str | None, word),
        }
        model = create_model("Paid", __doc__=word, **dict(list(fields.items())[::order]))
        entries = [("paid", {"model": model, "deprecated": word}), ("sent", word)]
        return document.render(document.contract_of(catalogue.parse(dict(entries[::order]))))

    assert text(1) == text(-1)
    assert text(1).isascii()


SCALARS = [None, True, False, -1, 0, 1, 2, 3, 0.5, "", "a", "b", "ab"]


def random_schema(rng, depth, is_inner=False):
    def inner():
        return random_schema(rng, depth - 1, True)

    def beside():
        return random_schema(rng, depth - 1, is_inner)

    makers = [
        lambda: {"type": rng.sample(["string", "integer", "number", "null", "object", "array"], 2)},
        lambda: {"type": rng.choice(["string", "integer", "number", "boolean", "object"])},
        lambda: {"enum": rng.sample(SCALARS, 3)},
        lambda: {
            rng.choice(
                ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"]
            ): rng.choice([0.5, 1, 2])
        },
        lambda: {
            rng.choice(
                ["minLength", "maxLength", "minItems", "maxItems", "maxProperties"]
            ): rng.randrange(3)
        },
        lambda: {"pattern": rng.choice(["^a", "b$"])},
        lambda: {"required": rng.sample("abc", 1)},
        lambda: {"$ref": "#"} if is_inner else {},
    ]
    if depth:
        makers += 2 * [
            lambda: {"properties": {name: inner() for name in rng.sample("abc", 2)}},
            lambda: {rng.choice(["items", "additionalProperties", "contains"]): inner()},
            lambda: {"prefixItems": [inner()]},
            lambda: {"patternProperties": {rng.choice(["^a", "[ab]"]): inner()}},
            lambda: {rng.choice(["anyOf", "oneOf", "allOf"]): [beside(), beside()]},
            lambda: rng.choice([{"not": beside()}, {"if": beside(), "then": beside()}]),
        ]
    return {
        key: value
        for make in rng.sample(makers, rng.randint(1, 3))
        for key, value in make().items()
    }


def mutated(rng, schema):
    schema = part = copy.deepcopy(schema)
    while part and rng.random() < 0.6:
        keyword = rng.choice(list(part))
        inner = part[keyword]
        if keyword in ("properties", "patternProperties"):
            inner = list(inner.values())
        if not isinstance(inner := rng.choice(inner) if isinstance(inner, list) else inner, dict):
            break
        part = inner
    if part and rng.random() < 0.6:
        del part[rng.choice(list(part))]
    if rng.random() < 0.7:
        part.update(random_schema(rng, 1))
    return schema


def random_data(rng, depth):
    if not depth or rng.random() < 0.3:
        return rng.choice(SCALARS)
    if rng.random() < 0.4:
        return [random_data(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {name: random_data(rng, depth - 1) for name in rng.sample("abcd", rng.randrange(4))}


@pytest.mark.parametrize("seed", first_and_variants(1, 2, 3, 4))
@pytest.mark.thorough
def test_after_a_change_that_passes_new_data_is_valid_under_the_old_schema(seed):
    rng, rounds, passed = random.Random(seed), 1500, 0
    samples = SCALARS + [random_data(rng, rng.randint(1, 3)) for _ in range(400)]
    for _ in range(rounds):
        old = random_schema(rng, 2)
        new = mutated(rng, old)
        if old == new or findings(old, new):
            continue
        passed += 1
        before, after = map(jsonschema_rs.Draft202012Validator, (old, new))
        wrong = [data for data in samples if after.is_valid(data) and not before.is_valid(data)]
        assert not wrong, json.dumps([old, new, wrong[0]])
    assert passed > rounds / 10
