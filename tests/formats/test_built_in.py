"""The signers and the built-in formats, against other people's libraries and examples."""

import json
import pickle
import re

import pytest
from cloudevents.core.bindings.http import HTTPMessage, from_structured_event
from cloudevents.core.formats.json import JSONFormat
from hypothesis import given
from hypothesis import strategies as st

from celery_webhook_batch import (
    ConfigurationError,
    Format,
    buffer_event,
    buffer_events,
    flush_app,
    formats,
    operations,
)
from celery_webhook_batch.config.loading import load_settings
from celery_webhook_batch.testing import capture_events
from tests.support.docs import run_example
from tests.support.formats import HEADER, is_signed

PUBLISHED = {"id": "evt_1", "type": "order.paid", "timestamp": "2026-01-02T03:04:05+00:00"}
HOSTILE = "<!channel> <@U1> @everyone <https://a.example|x> [x](https://a.example) *b* ``` `"


def configure(site, custom_formats=None, **endpoint):
    site.configure(endpoints={"acme": site.receiver.endpoint(**endpoint)})
    site.app().conf.webhook_batch_formats = custom_formats
    site.receiver._verify = False


def test_stripes_library_verifies_with_each_secret_of_a_rotation(site):
    secrets = ["my-plain_secret!", " späced ", "whsec_abc"]
    configure(
        site,
        {"Acme": Format(sign=formats.timestamped_hmac(HEADER))},
        format=" ACME",
        secret=secrets,
    )
    buffer_event("acme", {"é": 1})
    flush_app("acme")
    [request] = site.receiver.requests
    assert [is_signed(request, secret) for secret in [*secrets, "späced"]] == [True] * 3 + [False]
    assert (request.body, "webhook-signature" in request.headers) == ('{"é":1}'.encode(), False)


def test_githubs_documented_example(site):
    """From "Validating webhook deliveries" in GitHub's documentation."""
    github_format = Format(
        lambda *_: b"Hello, World!", formats.body_hmac("X-Sig"), False, "put", "text/plain"
    )
    secret = "It's a Secret to Everybody"
    expected = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    for secrets, header in [([secret], "x-sig"), (["new", secret], "x-sig-previous")]:
        configure(site, {"hub": github_format}, format="hub", secret=secrets)
        buffer_event("acme", 1)
        flush_app("acme")
        request = site.receiver.requests[-1]
        assert request.headers[header] == expected
        assert (request.method, request.headers["content-type"]) == ("PUT", "text/plain")


@pytest.mark.parametrize("options", [{}, {"envelope": False}, {"envelope": True}])
def test_the_cloudevents_sdk_reads_what_is_sent(site, options):
    site.configure(endpoints={"a b": site.receiver.endpoint(format="cloudevents", **options)}).app()
    buffer_events("a b", [PUBLISHED | {"data": {"n": 1}}, {"type": "t", "id": 7}, {"id": 7}])
    for _ in range(3):
        flush_app("a b")
    requests = site.receiver.batches()
    if options.get("envelope"):
        [batch] = requests
        assert batch.headers["content-type"] == "application/cloudevents-batch+json"
        events = [JSONFormat().read(None, json.dumps(event)) for event in json.loads(batch.body)]
    else:
        assert requests[0].headers["content-type"] == "application/cloudevents+json"
        events = [
            from_structured_event(HTTPMessage(request.headers, request.body))
            for request in requests
        ]
    assert [(event.get_type(), event.get_data()) for event in events] == [
        ("order.paid", {"n": 1}),
        ("t", {"type": "t", "id": 7}),
        ("event", {"id": 7}),
    ]
    assert (events[0].get_id(), events[0].get_time().second) == ("evt_1", 5)
    assert len({event.get_id() for event in events}) == 3


texts = st.text(max_size=300) | st.sampled_from([HOSTILE, "&" * 500, "😀" * 500, "\n```\n"])
values = st.recursive(
    texts | st.integers() | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner, max_size=30),
    max_leaves=60,
)


@given(st.builds(lambda data: PUBLISHED | {"data": data}, values) | values, texts)
def test_a_chat_message_is_short_and_literal(event, kind):
    if isinstance(event, dict):
        event = event | {"type": kind}
    slack, discord = (formats.BUILT_IN[name].render(event, None) for name in ("slack", "discord"))
    [block] = slack["blocks"]
    assert block["text"]["type"] == "plain_text"
    assert 0 < len(block["text"]["text"]) <= 3000
    assert not re.search("[<>]", block["text"]["text"] + slack["text"])
    assert (slack["mrkdwn"], slack["link_names"]) == (False, False)
    assert all(
        re.fullmatch("```\n[^`]+\n```", text) for text in (discord["content"], slack["text"])
    )
    assert len(discord["content"].encode("utf-16-le")) // 2 <= 2000
    assert discord["allowed_mentions"] == {"parse": []}


def test_the_largest_slack_message_fits():
    event = PUBLISHED | {"data": {str(n): "&" * 500 for n in range(50)}}
    text = formats.BUILT_IN["slack"].render(event, None)["blocks"][0]["text"]["text"]
    assert (len(text) <= 3000, text.split("\n")[2][:5], text[-1]) == (True, "0: &a", "…")


def test_a_chat_endpoint_needs_no_secret_and_keeps_to_its_services_rate(site):
    asked = {"slack": "100/s", "discord": None}
    endpoints = {
        name: {"url": "https://a.example/", "format": name, "rate_limit": asked[name]}
        for name in asked
    }
    site.configure(endpoints=endpoints).app()
    assert [site.runtime.routes.resolve(name).settings.rate_limit for name in asked] == [1, 0.5]
    with capture_events() as captured:
        buffer_events("discord", [PUBLISHED | {"data": {"shop": {"id": 7}, "paid": True}}] * 2)
    assert [request.json()["content"] for request in captured.requests()] == [
        "```\norder.paid\nevent id: evt_1\npaid: true\nshop.id: 7\n```"
    ] * 2


@pytest.mark.parametrize(("name", "key"), [("slack", "text"), ("discord", "content")])
def test_a_chat_message_shows_plain_values_with_the_top_level_first(name, key):
    address = {f"line{number}": "x" for number in range(6)}
    data = {"items": [{"name": 'a "b"'}], "billing": address, "shipping": address, "id": 7}
    data |= {"total": "19,90\xa0€", "note": "one\ntwo \u202e👩\u200d💻 & co", "tags": ['"x"', 2]}
    lines = formats.BUILT_IN[name].render(PUBLISHED | {"data": data}, None)[key].split("\n")
    assert lines[1:8] == [
        *("order.paid", "event id: evt_1", "id: 7", "total: 19,90 €"),
        *("note: one two 👩\u200d💻 & co", 'tags: "x", 2', "billing.line0: x"),
    ]
    nested = formats.BUILT_IN[name].render({"items": data["items"]}, None)[key]
    assert 'items.0.name: a "b"' in nested


@pytest.mark.parametrize(
    ("name", "path", "seconds"),
    [
        ("discord", "/api/webhooks/1/t", 15),
        ("discord", "/api/v10/webhooks/1/t", 3600),
        ("slack", "/", 3600),
    ],
)
def test_only_discords_unversioned_url_counts_retry_after_in_milliseconds(
    site, name, path, seconds
):
    configure(site, path=path, format=name)
    site.receiver.fail(429, headers={"Retry-After": "15000"})
    buffer_event("acme", 1)
    flush_app("acme")
    due = operations.status("acme").next_attempt_at.timestamp()
    assert due - site.receiver.requests[0].arrived == pytest.approx(seconds, abs=10)


@pytest.mark.parametrize(
    ("name", "paused"), [("slack", "gone"), ("discord", "gone"), ("standard", None)]
)
def test_a_404_means_gone_in_a_chat_format(site, name, paused):
    configure(site, format=name)
    site.receiver.fail(404)
    buffer_event("acme", 1)
    flush_app("acme")
    status = operations.status("acme")
    assert (status.paused_reason, status.events) == (paused, 1)


@pytest.mark.parametrize(
    ("given", "sent"),
    [("/t", "/t?wait=true"), ("/t?wait=false&thread_id=5", "/t?thread_id=5&wait=true")],
)
def test_discord_is_asked_to_confirm_and_is_told_who_calls(site, given, sent):
    configure(site, path=given, format="discord")
    buffer_event("acme", 1)
    flush_app("acme")
    [request] = site.receiver.requests
    assert request.path == sent
    assert re.fullmatch(r"DiscordBot \(\S+, [\d.]+\)", request.headers["user-agent"])


def test_the_example_of_versions(site):
    versions = run_example("versions.py")["FORMATS"]
    configure(site, versions, format="v1")
    with capture_events() as captured:
        buffer_event("acme", {"type": "a", "data": {"n": 1}})
    assert captured.requests("acme")[0].json() == {"event": "a", "n": 1}
    assert site.runtime.settings.all_formats["discord"].label is None
    assert pickle.loads(pickle.dumps(versions["v2"])) == versions["v2"]  # For a spawned child.


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"formats": {"a": print}}, "'a', which must be a Format"),
        ({"formats": {"a": "no.such.thing"}}, "could not be imported"),
        ({"formats": {"a:b": Format()}}, "name of a format"),
        ({"formats": {"standard": Format()}}, "another name"),
        ({"default_format": "slak"}, "nearest is 'slack'"),
        ({"format": "slak"}, "nearest is 'slack'"),
        ({"format": "cloudevents", "secret": "!"}, "must be base64"),
        ({"format": "cloudevents"}, "either a secret"),
        ({"format": "slack", "ca_cert": "-----BEGIN nothing"}, "must be PEM"),
    ],
)
def test_bad_settings_name_their_cause(values, message):
    if "format" in values:
        values = {"endpoints": {"a": {"url": "https://a.example/", **values}}}
    with pytest.raises(ConfigurationError, match=message):
        load_settings(values)


@pytest.mark.parametrize(
    "options", [{"method": "GET"}, {"content_type": "a/b\r\nX: y"}, {"render": "a.b"}]
)
def test_a_bad_format_is_refused(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        Format(**options)
