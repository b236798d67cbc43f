"""Property tests of the package's own parsers. `make fuzz` runs each for minutes, unseeded."""

import datetime as dt
import json
import os
import re
import time
from contextlib import suppress
from importlib import resources
from types import SimpleNamespace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from kombu.utils import json as kombu_json

from celery_webhook_batch import InvalidEvent
from celery_webhook_batch.base import entries
from celery_webhook_batch.base.encoding import encode_event
from celery_webhook_batch.base.text import printable
from celery_webhook_batch.config import catalogue
from celery_webhook_batch.fast_delete.arguments import having
from celery_webhook_batch.hub.endpoints import filters
from celery_webhook_batch.hub.erasure import tombstones
from celery_webhook_batch.hub.events import cursors
from celery_webhook_batch.hub.records import Tombstone, digest
from celery_webhook_batch.hub.search import excerpts, search_terms
from celery_webhook_batch.hub.tenants.links import Grant
from celery_webhook_batch.web import signing

FUZZ_SECONDS = float(os.environ.get("FUZZ_SECONDS", 0))


def texts_of(*pieces):
    """Return a strategy for texts made mostly of these pieces, with other characters at times."""
    piece = st.sampled_from(pieces)
    return st.lists(st.one_of(piece, piece, piece, st.characters()), max_size=12).map("".join)


TEXT = texts_of(
    *"aAn7 _-+.@%&;#:,\"'\\/[]{}|\n\t\0\1\2\x7f\xa0ßİ™²日한\u0301\u200b\u2028😀",
    *["example.com", "%40", "%C3%BC", "&amp;", "&#10;", "\\u00fc", "\\n", '":', "1e5", "evt_"],
)
KEY = texts_of(*"ab.0 ")
SCALAR = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
)
DATA = st.recursive(
    SCALAR | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEY, inner, max_size=3),
    max_leaves=8,
)
HEX = st.binary(min_size=24, max_size=24).map(bytes.hex)
ROW = st.builds(
    entries.DeliveryRef, HEX.map(lambda digits: f"evt_{digits[:32]}"), st.integers(0, 2**31)
)


def fuzzed(*strategies):
    """Turn a check into a test that calls it with values from the strategies.

    If the check has one more parameter than there are strategies, the first gets a Redis server.
    """

    def decorate(check):
        def test(request):
            def run(**options):
                each = given(st.tuples(*strategies))(lambda values: check(*servers, *values))
                settings(**options)(each)()

            needs_redis = check.__code__.co_argcount > len(strategies)
            servers = [request.getfixturevalue("redis")] if needs_redis else []
            until = time.monotonic() + FUZZ_SECONDS
            run(max_examples=50)
            while time.monotonic() < until:
                run(max_examples=1000, derandomize=False)

        return test

    return decorate


def published(data):
    try:
        encoded = encode_event(data, 2**20).decode()
    except InvalidEvent:
        assume(False)
    return f'{{"id":"evt_{0:032x}","type":"a","timestamp":"2026","data":{encoded}}}'


def is_found(query, search_text):
    return bool(query.choices) and all(
        any(form in search_text for form in forms) for forms in query.choices
    )


def changed(text, place, piece, length):
    place %= len(text) + 1
    return text[:place] + piece + text[place + length :]


@fuzzed(TEXT, DATA)
def test_a_value_is_found_by_typing_it(value, other):
    event = published([other, {"k": value}])
    text, forms = search_terms.search_text_of_published(event), search_terms.forms_of(value)
    assert not set(text) & {"\0", "%"}
    assert not forms or any(form in text for form in forms)
    words = search_terms.words_query(value)
    assert all(word in text.replace("_", " ") for word in words.parts) or '"' in value
    assert "".join(part for part, _ in excerpts.excerpt_of(event, words)).isprintable()


@fuzzed(TEXT, TEXT, st.sampled_from(" \n\t\r\xa0"), st.sampled_from([str, json.dumps, repr]))
def test_an_answer_is_erased_whatever_surrounds_the_text(before, after, space, spell):
    answer = printable(spell(f"{before} {space}Nika.Müller@example.com{space} {after}")[:-1])
    forms, now = search_terms.forms_of("nika.müller@example.com"), dt.datetime.now()
    erases = tombstones.erases([Tombstone(["a"], tombstones.fingerprint(forms), now)], "a", now)
    assert any(map(erases, search_terms.readings_of(answer)))


@fuzzed(DATA, st.dictionaries(KEY, DATA, max_size=2) | DATA)
def test_a_filter_passes_all_that_a_search_by_data_finds(data, wanted):
    event = published(data)
    text = search_terms.search_text_of_published(event)
    for given_filter in [
        wanted,
        *({path: value} for path, value in leaves(json.loads(event)["data"])),
    ]:
        try:
            clean = filters.clean(given_filter)
        except ValueError:
            continue
        found = is_found(search_terms.data_query(given_filter), text)
        # A filter also reads a path in other styles, and so may pass more.
        assert filters.FilterMatcher(event, "t").passes(clean) or not found
        assert found or given_filter is wanted or clean.keys() != given_filter.keys()


def leaves(value, path=None):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, key if path is None else f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, path)
    elif path is not None:
        yield path, value


@fuzzed(texts_of(*"aAb.**/:-ßſ "), texts_of(*"aAb./:-ßs"))
def test_a_wildcard_matches_as_a_regular_expression_would(typed, name):
    with suppress(ValueError):
        pattern = catalogue.clean_pattern(typed)
        expression = ".*".join(map(re.escape, pattern.casefold().split("*")))
        for event_type in (name, pattern.replace("*", name)):
            expected = re.fullmatch(expression, event_type.casefold(), re.DOTALL)
            assert catalogue.matches([pattern], event_type) == bool(expected)


@fuzzed(st.lists(ROW, min_size=1, max_size=4), st.integers(), TEXT, st.integers(0, 3))
def test_a_cursor_names_its_rows_or_is_refused(rows, place, piece, length):
    cursor = cursors.encode("a", rows)
    assert cursors.decode("a", f" {cursor}\n") == rows
    with pytest.raises(ValueError, match="not a cursor"):
        cursors.decode("b", cursor)
    with suppress(ValueError):
        assert cursors.decode("a", changed(cursor, place, piece, length)) == rows
    with suppress(ValueError):  # Anyone can make up the checksum.
        made_up = changed(cursor.partition(".")[0], place, piece, length)
        found = cursors.decode("a", f"{made_up}.{digest('a', made_up)}")
        assert all(re.fullmatch("evt_[0-9a-f]{32}", row.event_id) for row in found)


@fuzzed(TEXT, st.booleans(), st.integers(), TEXT, st.integers(0, 3))
def test_a_link_grants_what_it_was_made_for_or_nothing(tenant, read_only, place, piece, length):
    try:
        grant = Grant.of(tenant, 60, read_only)
    except InvalidEvent:
        return
    token = signing.token_of(["old", "key"], grant)
    assert (signing.grant_of(["key", "new"], token), signing.grant_of(["old"], token)) == (
        grant,
        None,
    )
    assert signing.grant_of(["key"], changed(token, place, piece, length)) in (grant, None)
    assert signing.grant_of(["key"], signing.dumps(["key"], "form", grant)) is None


ROWS_IN_LUA = (
    (resources.files("celery_webhook_batch.buffer") / "lua/_entries.lua").read_text()
    + """
local rows = {}
for i, entry in ipairs(split_lines(ARGV[1])) do rows[i] = delivery_ref_of(entry) or '' end
return rows
"""
)


@fuzzed(
    st.lists(
        st.tuples(DATA, st.none() | TEXT, st.none() | ROW, st.booleans(), st.none() | HEX),
        min_size=1,
        max_size=3,
    )
)
def test_nothing_in_an_event_passes_for_a_heading(redis, parts):
    bodies = [published(data).encode() for data, *_ in parts]
    joined = b"\n".join(
        entries.heading(
            key_digest=key and entries.key_digest(key),
            row=row,
            replay=bool(row) and replay,
            span=span,
        )
        + body
        for body, (_, key, row, replay, span) in zip(bodies, parts, strict=True)
    )
    _, _, rows, replays, spans = zip(*parts, strict=True)
    assert entries.without_headings(joined).split(b"\n") == bodies
    assert entries.event_ids(joined) == [row.event_id for row in rows if row]
    assert entries.count_replays(joined) == sum(map(all, zip(rows, replays, strict=True)))
    assert entries.spans(joined) == list(filter(None, spans))
    assert redis.client.eval(ROWS_IN_LUA, 0, joined) == [str(row or "").encode() for row in rows]


NUMBER = st.integers() | st.integers(2**53 - 2, 2**53 + 2) | st.floats() | st.decimals()
ARGUMENT = (
    NUMBER
    | DATA
    | st.uuids()
    | st.dates()
    | st.times()
    | st.datetimes(timezones=st.none() | st.just(dt.timezone.utc))
)


@fuzzed(ARGUMENT, NUMBER, TEXT | texts_of(*"0123456789-+:.TZWe_[ ", "2026", "nan", "[" * 2000))
def test_a_kwarg_matches_its_own_value_and_no_other_number(value, number, typed):
    def matches(task_value, text):
        task = SimpleNamespace(
            args=(), kwargs=kombu_json.loads(kombu_json.dumps({"k": task_value}))
        )
        return having([], {"k": text})(task)

    assert matches(value, str(value))
    matches(value, typed)
    if isinstance(number, int):
        others = [
            number + 1,
            f"{number}0.5",
            f"{number}.00000000000000000001",
            f"{number + 1}.0",
        ]
        assert [other for other in others if matches(number, str(other))] == []
