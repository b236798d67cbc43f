"""The filters `text`, `words` and `data`. The same tables of cases run on each database."""

import json
import uuid
from decimal import Decimal

import pytest

from celery_webhook_batch import InvalidEvent, buffer_event
from celery_webhook_batch.hub.search import excerpts, search_terms
from celery_webhook_batch.hub.search.words import words_of

from .support import deliver

NIKA, ID = "nika@example.com", "550e8400-e29b-41d4-a716-446655440000"

#: What is typed; the data that has it; and the data that only looks like it.
PHRASES = [
    (
        NIKA,
        [
            *(NIKA.upper(), f"Nika <{NIKA}>", f"mailto:{NIKA}", f"Write to {NIKA}.", f"'{NIKA}'"),
            *(f"a@b.example,{NIKA};", "/users?mail=nika%40example.com&a=1", f"連絡先{NIKA}まで"),
            *("nika&#64;example.com", f"Hello,\n{NIKA}\t", {NIKA: 1}, "ｎｉｋａ＠example.com"),
            *(json.dumps({"to": f"Hello\n{NIKA}"}), f"a=1&to={NIKA}"),
            *("q=mail+to+nika%40example.com", "next=nika%2540example.com", f"{NIKA}으로"),
            *(f"b'{NIKA}'", f"[u'{NIKA}']", repr(f"To:\r\n{NIKA} é".encode())),
            f"b&#x27;{NIKA}&#x27;",
        ],
        [
            *(f"an{NIKA}", f"{NIKA}.au", f"an.{NIKA}", f"an_{NIKA}", f"an-{NIKA}", f"o'{NIKA}"),
            *(f"an+{NIKA}", "nika+shop@example.com", f"{NIKA}-shop.example", "nika example com"),
            *(
                f"an.-{NIKA}",
                f"r&{NIKA}",
                f"r&amp;{NIKA}",
                f"é{NIKA}",
                "nika@example.co",
                "nika@example.community",
                f"'o'{NIKA}'",
                repr(f"o'{NIKA}".encode()),
                f"b'{NIKA}",
                f"b'elanna@example.com, o'{NIKA}",
            ),
        ],
    ),
    (
        '"user": 42',
        [{"user": 42}, {"user": "42"}, {"USER": [42]}, "user #42.", "user-42", "/user/42/a"],
        [
            *({"user": 420}, {"user": -42}, {"user": 42.5}, {"user": "42a"}, {"super_user": 42}),
            *({"user_id": 42}, {"user": 7, "n": 42}, {"user": "42@a.example"}, {"user": "42_1"}),
            {"user": 4.2e-42},
        ],
    ),
    (
        r'"name":"M\u00fcller"',
        [{"name": "Müller"}, r'{"name":"M\u00fcller"}'],
        [{"name": "Muller"}],
    ),
    ("-42", [-42, [1, -42], "is \N{MINUS SIGN}42"], [42, "A-42", -42.5, "2026-42"]),
    ("5", [5, "5 kg", "1, 5"], [1.5, 5e-7, "1.5.0", "v5", 1e-5]),
    ("10.0.0.1", ["10.0.0.1:80"], ["10.0.0.12", "110.0.0.1", "10.0.0.1.5"]),
    (
        ID,
        [uuid.UUID(ID), f"/a/{ID.upper()}/b"],
        [ID[:-1] + "1", f"user_{ID}", ID.replace("-", " ")],
    ),
    ("e29b", ["e29b"], [ID, f"user_{ID}"]),
    (
        "Erika Müller",
        [
            *(
                "ERIKA MÜLLER",
                "Erika\u00a0Mu\u0308ller",
                "Erika M&uuml;ller",
                "Erika%20M%C3%BCller",
            ),
            *("Erika Mül\u00adler's", {"Erika": "Müller"}, json.dumps(["Erika Müller"])),
            *("[INFO] Erika, Müller", repr("Erika Müller".encode()), {"Erika": {"Müller": 1}}),
        ],
        ["Erika Muller", "Erika Müllers", "Amerika Müller", "Müller Erika", "Erika B. Müller"],
    ),
    (
        "Ann Lee",
        [["Mary", "Ann Lee"], "Ann, Lee", {"a": 1, "Ann": ["Lee"]}, 'a "b", Ann, Lee'],
        [
            *(["Mary Ann", "Lee Chen"], {"a": "Ann", "Lee": 1}, [["Ann"], "", {"Lee": 1}]),
            *(json.dumps(["Mary Ann", "Lee Chen"]), {"a": json.dumps({"b": "Ann", "Lee": 1})}),
            *(repr(["Mary Ann", "Lee Chen"]), repr(b'["Mary Ann", "Lee Chen"]')),
            'Got:\n["Mary Ann", "Lee Chen"]',
        ],
    ),
    ("'Ann', 'Lee'", [repr(["Ann", "Lee"])], [repr(["Ann", "Kim", "Lee"])]),
    ("lee@example.com", ["\x1b[31mlee@example.com\x1b[0m"], [repr('"o\'lee@example.com"')]),
    ("Müller", [json.dumps("Müller"), repr("Müller's".encode())], [json.dumps("Müllers")]),
    ("4, 2", ["4, 2", {"4": 2}], [[4, 2]]),
    (
        '"first": "Ann", "last": "Lee"',
        [{"first": "Ann", "last": "Lee"}, 'got {"first": "Ann", "last": "Lee"}'],
        [["first", "Ann", "last", "Lee"]],
    ),
    ("Erika", ["Erika™", 'got={"n":"\\u0045rika"}'], ["Erikas"]),
    ("42", ["№42", "42²"], ["4²", "422"]),
    ("Işık", ["IŞIK"], ["Isik"]),
    ("straße", ["STRASSE"], ["Hauptstraße"]),
    ("istanbul", ["İstanbul"], ["istanbullu"]),
    ("山田 太郎", ["山田太郎さん", "山田　太郎"], ["山田花子 太郎"]),
    ("राम", ["श्री राम।"], ["रामायण", "र म"]),
    ("C:\\new 100%_", ["C:\\new 100%_"], ["C:\new 100%_", "C:\\new 100 x"]),
    ("shop", [{"shop": 7}], [{"shopId": 7}, {"myShop": 7}]),
    ("order 42", [{"order": 42}], [42]),  # The type is `order`.
]
#: The same for `words`, in events of the type `order.placed`.
WORDS = [
    ("order 42", [{"id": 42}, {"order_id": "42"}, "42_a"], [{"id": 420}, {"id": -42}]),
    ("id", [{"order_id": 1}, {"_id": 1}], [{"paid": 1}, "a_id@b.example"]),
    ("order_id", [{"order_id": 1}], [{"id": 1}]),
    ('"user 42" paid', [{"paid": 1, "user": 42}], [{"paid": 42, "user": 1}, {"user": 42}]),
    ("„user 42“", [{"user": 42}], [{"super_user": 42}]),
    ('"user": 42', [{"user": 42}], [{"user": 7, "n": 42}]),
    ('27" monitor', ['Monitor, 27"'], ["Monitor"]),
    (
        "shop 7",
        [
            *({"shopId": 7}, {"ShopID": "7"}, {"myShop": 7}, {"a": [{"myShopId": 7}]}),
            *({"my_shopId": 7}, {"URLShop": 7}, {"mySHOP": 7}, {"SHOPId": 7}, {"myShop_id": 7}),
            json.dumps({"myShop": 7}),
        ],
        [
            *({"shopId": 70}, {"shopId": -7}, {"shopping": 7}, {"bishopId": 7}, {"myShops": 7}),
            *({"BISHOP": 7}, {"SHOPS": 7}, {"shopid": 7}, {"shopA7": 1}, {"shopA@b.example": 7}),
            *({"a": "myShop", "b": 7}, {"a": "shopId", "timestamp": 7}),
        ],
    ),
    ("id", [{"shopId": 1}, {"shopID": 1}], [{"paid": 1}, {"PAID": 1}, {"myIdea": 1}]),
    ("shop_id", [{"shopId": 1}, {"myShopID": 1}], [{"shopIdea": 1}, {"shop": 1, "id": 1}]),
    ("bücher", [{"bücherId": 1}, {"alleBücher": 1}], [{"Bücherei": 1}]),
    ('"shop 7"', [{"shop": 7}], [{"myShop": 7}]),
    ("evt_123456", ["evt_123456"], ["evt_1234567"]),
    ("a_b@c.example", ["A_B@c.example"], ["b@c.example", "x_a_b@c.example"]),
]
#: The same for `data`.
DATA = [
    ({"id": 7}, [{"id": 7}, {"id": "7"}, {"id": 7.0}, {"id": [1, 7]}], [{"id": 70}, {"n": 7}]),
    ({"id": "7"}, [{"id": 7}], [{"id": "07"}, {"id": "7 "}, {"a": {"id": 7}}, 7, {"ID": 7}]),
    (
        {"shop.id": [7, 9], "live": True},
        [{"shop": {"id": 9}, "live": True}, {"shop": [{"id": 1}, {"id": 7}], "live": True}],
        [{"shop": {"id": 9}, "live": 1}, {"shop": {"id": 8}, "live": True}, {"id": 7}],
    ),
    ({"a": None}, [{"a": None}], [{"a": "null"}, {"a": ""}, {}]),
    ({"a": "Ab\0"}, [{"a": "Ab\0"}], [{"a": "ab\0"}, {"a": "Ab"}]),
    ({"a": uuid.UUID(ID), "b": Decimal("1.50")}, [{"a": ID, "b": "1.50"}], [{"a": ID}]),
    ({}, [], [{}, {"a": 1}]),
    ({"a": []}, [], [{"a": []}, {"a": 1}]),
]
BAD_FILTERS = [
    {"text": "a" * 1001},
    {"data": "a"},
    {"data": {"a": {"b": 1}}},
    {"data": {"a": range(999)}},
]
LONGEST_SEARCH = " ".join(chr(0x4E00 + n) for n in range(50))


def found(project, values, event_type="order", **filters):
    """Publish the values, and return those that a search with these filters finds."""
    ids = project.publish(*values, event_type=event_type)
    got = {event.event_id for event in project.events(tenant="t", **filters)}
    return [value for value, event_id in zip(values, ids, strict=True) if event_id in got]


def test_a_run_of_combining_marks_is_normalised_in_short_pieces():
    assert max(map(len, words_of("a" + "\u0301\u0316" * 100_000))) <= 31


class TestSearching:
    @pytest.fixture(autouse=True)
    def _endpoint(self, project):
        project.add_endpoint()

    @pytest.mark.parametrize(("text", "same", "others"), PHRASES, ids=[row[0] for row in PHRASES])
    def test_text_is_whole_words_in_a_row(self, project, text, same, others):
        assert found(project, [*same, *others], text=text) == same
        for value in [*same, *others]:
            buffer_event("acme", value)
        assert project.erase_text(text, tenant="u", app_ids=["acme"]).redis == {"acme": len(same)}

    @pytest.mark.parametrize(("words", "same", "others"), WORDS)
    def test_words_are_each_anywhere(self, project, words, same, others):
        assert found(project, [*same, *others], "order.placed", words=words) == same

    @pytest.mark.parametrize(("data", "same", "others"), DATA)
    def test_data_is_values_at_paths(self, project, data, same, others):
        assert found(project, [*same, *others], data=data) == same

    def test_an_events_own_id_and_time_are_not_searched(self, project):
        [event_id], [event] = project.publish("b"), project.events()
        for text in (
            "id",
            "timestamp",
            "data",
            str(event.created_at.year),
            event_id[4:],
            "!?",
            " ",
        ):
            assert project.events(text=text) == project.events(words=text) == []
        assert project.events(words=f" {event_id.upper()}") == [event]

    def test_words_are_found_inside_a_camel_case_type(self, project):
        types = ["shopOpened", "v1.NewShop", "shopping", "BISHOP"]
        project.publish_many([(event_type, 1) for event_type in types])
        assert [event.event_type for event in project.events(words="shop")] == types[1::-1]

    def test_the_start_of_an_id_finds_the_event_but_erases_nothing(self, project, search_requests):
        project.add_endpoint("u")
        [event_id], _ = project.publish(1), project.publish(1, tenant="u")
        deliver()
        for typed in (event_id[:10], f"{event_id[:20].upper()}…", event_id[:-1]):
            assert [event.event_id for event in project.events(tenant="t", words=typed)] == [
                event_id
            ]
            assert project.events(text=typed) == []
            assert project.erase_text(typed).total == 0
        assert search_requests(event_id[:24]) == search_requests(event_id) != []
        other_start = event_id[:23] + ("1" if event_id[23] == "0" else "0")
        assert project.events(words=other_start) == project.events(words=event_id[:9]) == []

    def test_a_word_inside_a_key_is_found_but_not_erased(self, project, search_requests):
        project.publish({"shopId": 7}, {"myShop": 7})
        buffer_event("acme", {"shopId": 7})
        deliver()
        assert (project.erase_text("shop").total, project.erase_text("shop 7").total) == (0, 0)
        assert (len(project.events(words="shop 7")), len(search_requests("shop 7"))) == (2, 2)

    @pytest.mark.parametrize("filters", BAD_FILTERS)
    def test_bad_filters_are_refused(self, project, filters):
        with pytest.raises(InvalidEvent):
            project.events(**filters)

    def test_the_longest_search_works(self, project, search_requests):
        words = LONGEST_SEARCH
        assert found(project, [words, words[:-1]], words=words) == [words]
        assert search_requests(words) == []
        with pytest.raises(InvalidEvent, match="at most 50 words"):
            project.events(words=f"{words} more")

    def test_a_search_for_requests_follows_the_same_rules(self, project, search_requests):
        project.publish({"name": "MÜLLER", "id": 42}, event_type="order.placed")
        buffer_event("acme", {"name": "MÜLLER", "order": 420})
        deliver()
        counts = [len(search_requests(text)) for text in ("Müller", "order 42", "420", "Müll", "")]
        assert counts == [2, 1, 1, 0, 0]

    @pytest.mark.parametrize(
        ("typed", "value", "marked"),
        [
            ("müller 42", {"a": "Frau MÜLLER", "b": [420, 42]}, ["MÜLLER", "42"]),
            ('"user 42"', {"user": 42, "n": "user"}, ['user":42']),
            (NIKA, {"a": "x " * 500 + "nika%40example.com"}, ["nika%40example.com"]),
            ("order 7", {"orderId": 7, "a": "myOrder"}, ["orderId", "7"]),
            ("太郎", "山田太郎さん", ["太郎"]),
        ],
    )
    def test_a_line_shows_the_match(self, project, typed, value, marked):
        project.publish(value)
        [event] = project.events()
        line = excerpts.excerpt_of(event.body, search_terms.words_query(typed))
        assert [text for text, is_marked in line if is_marked] == marked
        assert sum(len(text) for text, _ in line) < 170

    def test_a_line_splits_a_long_event_into_words_only_as_far_as_it_shows(self, monkeypatch):
        pieces = []
        monkeypatch.setattr(
            excerpts, "words_of", lambda text: pieces.append(text) or words_of(text)
        )
        event = json.dumps(["lost order", *["filler"] * 2000])
        line = excerpts.excerpt_of(event, search_terms.words_query('"lost order"'))
        assert [text for text, is_marked in line if is_marked] == ["lost order"]
        assert len(pieces) < 25
