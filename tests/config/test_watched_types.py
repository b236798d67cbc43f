"""The types of a `watch` in the catalogue, and in the contract."""

from dataclasses import dataclass, make_dataclass

import pytest

from celery_webhook_batch.config import watched_types
from celery_webhook_batch.config.contract import document
from celery_webhook_batch.config.loading import load_settings
from celery_webhook_batch.errors import ConfigurationError, InvalidEvent
from celery_webhook_batch.hub.events.publishing import compose
from tests.support.watched_types import types_of, watched

NAMES = ["parcel.created", "parcel.updated", "parcel.deleted"]


@dataclass
class Parcel:
    code: str


@dataclass
class ParcelUpdated:
    object: Parcel
    changed: list[str]


def settings_with(event_types=None):
    return load_settings({"event_types": event_types})


def publish(settings, event_type, data=None):
    return compose(settings, [(event_type, data)], "t", None, None).events[0]


def test_settings_that_are_already_loaded_follow_a_watch():
    settings = settings_with(["a"])
    with watched("parcel", "status"):
        assert list(settings.catalogue) == ["a", *NAMES]
        assert settings.catalogue is settings.catalogue
        assert publish(settings, "Parcel.Created")[1] == "parcel.created"
        with pytest.raises(InvalidEvent, match="must be in the catalogue"):
            publish(settings, "b")
    assert list(settings.catalogue) == list(settings.event_types) == ["a"]


@pytest.mark.parametrize("setting", [None, {}, []])
def test_watched_types_alone_refuse_nothing(setting):
    with watched("parcel", "status"):
        settings = settings_with(setting)
        assert (list(settings.catalogue), publish(settings, "b")[1]) == (NAMES, "b")


def test_a_name_belongs_to_one_watch_at_a_time():
    unregister = watched_types.register(types_of("parcel", "status"))
    with pytest.raises(ConfigurationError, match="Another watch already publishes"):
        watched_types.register(types_of("Parcel", "weight"))
    unregister()
    with watched("parcel", "weight"):
        unregister()
        assert settings_with().catalogue["parcel.updated"].changed_fields == ("weight",)


def test_an_entry_adds_to_a_watched_type():
    added = {"description": "Moved.", "example": {"a": 1}, "deprecated": "No.", "expires_after": 5}
    created, changed, deleted = types_of("parcel", "status")
    with watched("parcel", "status"):
        listed = {"parcel.created": {"keep_latest": True}, "parcel.updated": added}
        assert list(settings_with(listed).catalogue.values()) == [
            created._replace(keep_latest=True),
            changed._replace(**added),
            deleted,
        ]


def test_the_setting_cannot_name_changed_fields():
    with pytest.raises(ConfigurationError, match="unknown key 'changed_fields' for 'a'"):
        settings_with({"a": {"changed_fields": ["b"]}})


@pytest.mark.parametrize(
    ("entry", "has_own_data", "cause"),
    [
        ({"keep_latest": True}, False, "would never learn of the dropped changes"),
        ({"keep_latest": True}, True, "would never learn of the dropped changes"),
        (ParcelUpdated, False, '"model" is allowed only if watch has data='),
        ({"schema": {}}, False, '"schema" is allowed only if watch has data='),
        (Parcel, True, 'lacks "object"'),
        ({"schema": {"properties": {"object": {}}}}, True, 'lacks "changed"'),
        (
            make_dataclass("Bad", [("object", Parcel), ("changed", list), ("previous", dict)]),
            True,
            'requires "previous", which watch does not send',
        ),
    ],
)
def test_a_contradiction_is_refused_by_whichever_comes_second(entry, has_own_data, cause):
    watch = {"has_own_data": has_own_data}
    with watched("parcel", "status", **watch), pytest.raises(ConfigurationError, match=cause):
        settings_with({"parcel.updated": entry})
    settings = settings_with({"parcel.updated": entry})
    with pytest.raises(ConfigurationError, match=cause):
        watched_types.register(types_of("parcel", "status", **watch))
    assert list(settings.catalogue) == ["parcel.updated"]


def test_a_class_describes_and_validates_the_applications_own_data():
    with watched("parcel", "status", has_own_data=True):
        settings = settings_with({"parcel.updated": ParcelUpdated})
        entry = settings.catalogue["parcel.updated"]
        assert (entry.changed_fields, entry.lacks_example) == (("status",), True)
        body = publish(settings, entry.name, {"object": {"code": "a"}, "changed": ["status"]})[2]
        assert '{"object":{"code":"a"},"changed":["status"]}' in body
        with pytest.raises(InvalidEvent, match="does not fit ParcelUpdated"):
            publish(settings, entry.name, {"object": {}, "changed": ["status"]})


def recorded(event_types=None):
    contract = document.contract_of(settings_with(event_types).catalogue)
    return document.parse(document.render(contract).encode())


def findings(old, new):
    return list(map(str, document.check(old, new)))


@pytest.mark.parametrize("has_own_data", [False, True])
def test_a_field_that_is_no_longer_watched_breaks_the_contract(has_own_data):
    with watched("parcel", "status", "weight", has_own_data=has_own_data):
        old = recorded()
    with watched("parcel", "weight", "status", has_own_data=has_own_data):
        assert recorded() == old
    with watched("parcel", "status", has_own_data=has_own_data):
        found = findings(old, recorded())
    assert "parcel.updated: the field 'weight' is no longer watched" in found
    assert ("parcel.created: data.object.weight: was removed or renamed" in found) != has_own_data


def test_a_disconnected_watch_breaks_the_contract_even_if_its_types_stay_listed():
    listed = {"parcel.updated": ParcelUpdated}
    with watched("parcel", "status", has_own_data=True):
        old = recorded(listed)
    assert findings(old, recorded(listed)) == [
        "parcel.created: the event type was removed or renamed",
        "parcel.deleted: the event type was removed or renamed",
        "parcel.updated: the field 'status' is no longer watched",
    ]


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ({}, {"keep_latest": True}, ["a: keep_latest was turned on"]),
        ({}, {"expires_after": 60}, ["a: expires_after was set"]),
        (
            {"expires_after": 60},
            {"expires_after": 0.5},
            ["a: expires_after was shortened from 60 to 0.5 seconds"],
        ),
        ({"expires_after": 60}, {"expires_after": 61}, []),
        (
            {"expires_after": 60, "keep_latest": True},
            {"expires_after": 60, "keep_latest": True},
            [],
        ),
        ({"expires_after": 60, "keep_latest": True}, {}, []),
    ],
)
def test_dropping_more_events_breaks_the_contract(old, new, found):
    lines = findings(recorded({"a": old}), recorded({"a": new}))
    assert [line.partition(",")[0] for line in lines] == found


@pytest.mark.parametrize("rules", ["[]", '{"a": 1}', '{"a": {"expires_after": "1"}}'])
def test_damaged_rules_are_refused(rules):
    text = f'{{"webhook_contract": 1, "event_types": {{"a": null}}, "delivery_rules": {rules}}}'
    with pytest.raises(ValueError, match='invalid value under "delivery_rules"'):
        document.parse(text.encode())
