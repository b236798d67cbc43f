"""The names and the meaning of the events' schemas in the OpenAPI document."""

import copy

import pytest
from jsonschema import Draft202012Validator

from celery_webhook_batch.config.loading import load_settings
from celery_webhook_batch.web.api.openapi import document
from tests.support.hard_catalogue import CATALOGUE


def schemas_of(catalogue):
    return document(load_settings({"event_types": catalogue}), "/")["components"]["schemas"]


def fits(schemas, name, value):
    root = {"$ref": f"#/components/schemas/{name}", "components": {"schemas": schemas}}
    return Draft202012Validator(root).is_valid(value)


def target(schemas, name, field):
    return schemas[name]["properties"][field]["$ref"].rpartition("/")[2]


def test_equal_definitions_are_shared_and_different_ones_are_kept_apart():
    schemas = schemas_of(CATALOGUE)
    assert target(schemas, "OrderPaidEvent", "data") == "OrderPaidData"
    assert target(schemas, "Order", "shipTo") == "Address"
    assert schemas["PageAddress"]["properties"]["items"]["items"]["$ref"].endswith("/Address")
    assert target(schemas, "CustomerMovedData", "to") == "CustomerMovedAddress"
    assert target(schemas, "CustomerMovedAddress", "country") == "CustomerMovedCountry"
    assert target(schemas, "Order", "stage") == "OrderStatus"
    assert "deliveries" in schemas["Event"]["properties"]


def test_adding_a_type_at_the_end_changes_no_other_schema():
    entries, whole = list(CATALOGUE.items()), schemas_of(CATALOGUE)
    for count in range(len(entries)):
        earlier = schemas_of(dict(entries[:count]))
        changed = {name for name in earlier if earlier[name] != whole[name]}
        assert changed == {"WebhookEvent", "UnknownEvent"}


def test_a_discriminator_is_kept_only_if_its_tags_are_strings():
    schemas = schemas_of(CATALOGUE)
    mapping = schemas["OrderPaidData"]["properties"]["payment"]["discriminator"]["mapping"]
    names = {tag: path.removeprefix("#/components/schemas/") for tag, path in mapping.items()}
    assert names == {"card": "Card", "sepa": "Transfer", "swift": "Transfer"}
    assert "discriminator" not in schemas["Cash"]["properties"]["versioned"]


def test_only_a_type_that_is_not_listed_counts_as_unknown():
    schemas, event = schemas_of(CATALOGUE), {"id": "evt_1", "timestamp": "", "data": {}}
    assert fits(schemas, "WebhookEvent", event | {"type": "added.later"})
    assert fits(schemas, "WebhookEvent", event | {"type": "webhook.ping"})
    assert not fits(schemas, "WebhookEvent", event | {"type": "order.paid"})


def test_the_catalogue_is_not_changed():
    settings = load_settings({"event_types": CATALOGUE})
    before = copy.deepcopy([event_type.schema for event_type in settings.event_types.values()])
    assert document(settings, "/") == document(settings, "/")
    assert [event_type.schema for event_type in settings.event_types.values()] == before


INTEGER = {"type": "integer"}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "object", "properties": {"a": {"$ref": "#"}}}, {"a": {}}, {"a": {"a": 1}}),
        ({"$id": "urn:a:b", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": INTEGER}}, [1], [""]),
        ({"items": {"$ref": "n"}, "$defs": {"n": INTEGER | {"$id": "n"}}}, [1], [""]),
        ({"items": {"$ref": "#n"}, "$defs": {"x": INTEGER | {"$anchor": "n"}}}, [1], [""]),
        ({"items": {"$ref": "#/definitions/a%20b"}, "definitions": {"a b": INTEGER}}, [1], [""]),
        ({"items": {"$ref": "#/parts/0"}, "parts": [INTEGER]}, [1], [""]),
        ({"const": {"$ref": "#/a", "title": 1}}, {"$ref": "#/a", "title": 1}, {"$ref": "#/a"}),
        ({"properties": {"title": INTEGER, "default": False}}, {"title": 1}, {"default": 1}),
        ({"properties": {"a": INTEGER}, "additionalProperties": False}, {"a": 1}, {"b": 1}),
        ({"items": [INTEGER], "additionalItems": {"type": "string"}}, [1, ""], [1, 1]),
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"type": "string", "nullable": True}, None, 1),
        ({"enum": ["a", "A", 1.5, None, [1]]}, [1], "b"),
        ({"type": ["object", "null"], "required": ["a"]}, None, {}),
        ({"dependencies": {"a": ["b"], "b": {"required": ["c"]}}}, {"b": 1, "c": 1}, {"b": 1}),
        (INTEGER | {"not": {"$ref": "elsewhere.json"}}, 1, ""),
        (INTEGER | {"oneOf": [{"$ref": "#/missing"}, {"const": 1}]}, 1, ""),
    ],
    ids=str,
)
def test_a_hand_written_schema_keeps_its_meaning(schema, good, bad):
    schemas = schemas_of({"a": {"schema": schema}})
    assert (fits(schemas, "AData", good), fits(schemas, "AData", bad)) == (True, False)


@pytest.mark.parametrize(
    "schema",
    [
        "text",
        {"$ref": "#"},
        {"$ref": 1, "$id": "http://[", "type": 1, "properties": [1], "enum": 1, "oneOf": 1},
        {"oneOf": [1, {"$ref": "#/x"}], "x": 1, "discriminator": {"mapping": 1}},
        {"enum": [1.5], "allOf": 1, "items": False, "prefixItems": 1},
    ],
    ids=str,
)
def test_a_malformed_schema_does_not_take_the_document_down(schema):
    assert "AEvent" in schemas_of({"a": {"schema": schema}})
