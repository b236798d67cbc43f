import sys
import types

import pytest
from celery import Celery

from celery_webhook_batch import ConfigurationError, Endpoint, generate_secret
from celery_webhook_batch.config.loading import load_settings
from celery_webhook_batch.connection import url_link
from celery_webhook_batch.runtime import conf, masking

SECRET = generate_secret()
GOOD = {"url": "https://acme.example/hooks", "secret": SECRET}


@pytest.mark.parametrize(
    ("namespace", "key"),
    [
        (None, "webhook_batch_delay"),
        (None, "WEBHOOK_BATCH_DELAY"),
        (None, "CELERY_WEBHOOK_BATCH_DELAY"),
        ("CELERY", "CELERY_WEBHOOK_BATCH_DELAY"),
        ("CELERY", "webhook_batch_delay"),
        ("JOBS", "JOBS_WEBHOOK_BATCH_DELAY"),
    ],
)
def test_every_spelling_is_read(namespace, key):
    app = Celery(set_as_current=False)
    app.config_from_object(types.SimpleNamespace(**{key: 3}), namespace=namespace)
    assert conf.read(app) == {"delay": 3}


def test_values_work_as_people_type_them():
    settings = load_settings(
        {
            "delay": " 0.5 ",
            "max_events": "100",
            "when_exhausted": " Skip",
            "allowed_networks": "127.0.0.1, 10.1.2.3/8",
            "proxy": "",
            "endpoints": {7: {"URL": " HTTPS://Acme.Example/a b ", "secret": f" {SECRET}\n"}},
        }
    )
    assert (settings.delay, settings.max_events, settings.when_exhausted) == (0.5, 100, "skip")
    assert [str(network) for network in settings.allowed_networks] == ["127.0.0.1/32", "10.0.0.0/8"]
    assert settings.proxy is None
    url = settings.endpoints["7"].location
    assert (url.origin, url.target) == ("https://acme.example", "/a%20b")
    assert settings.endpoints["7"].keys == Endpoint(**GOOD).keys


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("delay", "soon"),
        ("delay", -1),
        ("timeout", float("nan")),
        ("timeout", 60),
        ("max_events", 10_001),
        ("max_events", 1.5),
        ("max_bytes", True),
        ("when_exhausted", "drop"),
        ("allowed_networks", ["localhost"]),
        ("ca_bundle", "missing.pem"),
        ("prefix", "a{b}"),
        ("proxy", "socks5://proxy.example"),
        ("endpoints", "no.such.module"),
        ("endpoints", [GOOD]),
        ("endpoints", {"acme": {**GOOD, "timeout": 61}}),
        ("endpoints", {1: GOOD, "1": GOOD}),
    ],
)
def test_a_bad_value_is_named(name, value):
    with pytest.raises(ConfigurationError, match=f"webhook_batch_{name}"):
        load_settings({name: value})


def test_a_dotted_path_is_found_in_the_working_directory_and_its_error_is_named(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nearby_good.py").write_text("resolve = {}.get")
    (tmp_path / "nearby_bad.py").write_text("{}['hunter2']")
    before = list(sys.path)
    assert load_settings({"endpoints": "nearby_good.resolve"}).endpoints("a") is None
    with pytest.raises(ConfigurationError, match=r"KeyError at .*nearby_bad.py:1\.$"):
        load_settings({"endpoints": "nearby_bad.resolve"})
    assert sys.path == before


def test_hidden_endpoints_still_serve_users_code():
    app = Celery(set_as_current=False)
    app.conf.webhook_batch_endpoints = {"acme": GOOD}
    masking.mask_celery_settings(app, seal=True)
    hidden = app.conf.webhook_batch_endpoints
    assert (dict(hidden), list(hidden), "acme" in hidden) == ({"acme": GOOD}, ["acme"], True)
    assert "acme.example" not in app.conf.humanize()


def test_an_unknown_setting_gets_the_nearest_name(caplog):
    load_settings({"max_event": 5})
    assert "did you mean 'webhook_batch_max_events'" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"url": "ftp://u:hunter2@acme.example"}, "url must start with https://"),
        ({"url": "https://u:hunter2@"}, "valid host"),
        ({"url": "https://u:hunter2/x@acme.example"}, "percent-encode"),
        ({"url": "https://acme.example/\r\nhunter2"}, "line break"),
        ({"secret": "hunter2hunter"}, "whsec_"),
        ({"secret": "whsec_hunter2…"}, "base64"),
        ({"secret": [SECRET, 2]}, "base64"),
        ({"secret": [None, ""]}, "either a secret or a signer"),
        ({"success_statuses": "30x"}, "HTTP statuses"),
        ({"secret": None}, "either a secret or a signer"),
        ({"signer": "none"}, "not both"),
        ({"headers": {"X-Token": "hunter2\r\nHost: x"}}, "no line break"),
        ({"headers": {"Authorization: hunter2": ""}}, "name"),
        ({"headers": {"HOST": "hunter2"}}, "cannot set HOST"),
        ({"headers": {"Content-Length": "1"}}, "cannot set"),
        ({"headers": {"Webhook-Signature": "hunter2"}}, "cannot set"),
        ({"secrets": "hunter2"}, "did you mean 'secret'"),
    ],
)
def test_a_bad_endpoint_is_explained_without_its_secrets(changes, message):
    with pytest.raises(ConfigurationError, match=message) as caught:
        load_settings({"endpoints": {"acme": {**GOOD, **changes}}})
    assert "['acme']" in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_an_endpoint_is_frozen_and_shows_only_its_origin():
    endpoint = Endpoint("https://u:p@straße.example:8443/token?key=1", [SECRET], headers={"A": "b"})
    assert repr(endpoint) == "<Endpoint https://xn--strae-oqa.example:8443/...>"
    with pytest.raises(AttributeError):
        endpoint.url = "https://other.example"


@pytest.mark.parametrize(
    "url",
    [
        "amqp://:hunter2@host",
        "redis://:hunter2@host:port",
        "redis://:hunter2@host/one",
        "redis://:hunter2@host?colour=red",
        "sentinel://:hunter2@host",
    ],
)
def test_a_bad_redis_url_is_explained_without_its_password(url):
    with pytest.raises(ConfigurationError, match="webhook_batch_redis_url") as caught:
        url_link(url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        *(f"https://bot:2024{mark}abcd@shop.test/in" for mark in "#/?"),
        *(f"https://j.doe:2024{mark}abcd@shop.test/in" for mark in "#/?"),
        "https://bot:#abcd@shop.test/in",
        "https://bot:2024/abcd@shop/in",
        "https://bot:2024/@shop.test/in",
        "https://bot:p@ss#abcd@shop.test/in",
        "https://bot#abcd@shop.test/in",
    ],
)
def test_a_password_with_unescaped_characters_is_never_taken_for_a_host(url):
    for call in (lambda: Endpoint(url, SECRET), lambda: url_link(url.replace("https", "redis"))):
        with pytest.raises(ConfigurationError, match="percent-encode") as caught:
            call()
        assert not any(part in str(caught.value) for part in ("bot", "2024", "abcd"))


@pytest.mark.parametrize(
    ("url", "origin"),
    [
        ("https://shop.test/id@tenant/In", "https://shop.test"),
        ("https://shop.test/to/a@b.test", "https://shop.test"),
        ("https://shop.test:8443/id@tenant/In", "https://shop.test:8443"),
        ("https://u:p@shop.test/id@tenant/In", "https://shop.test"),
        ("https://shop.test:8443/in?to=a@b.test", "https://shop.test:8443"),
        ("http://web:8000/users/@me", "http://web:8000"),
        ("http://127.0.0.1:8000/a@b.test", "http://127.0.0.1:8000"),
    ],
)
def test_an_at_sign_in_a_path_or_query_is_valid(url, origin):
    assert Endpoint(url, SECRET).location.origin == origin


def test_a_short_key_is_warned_about_once_without_being_shown(caplog):
    for secret in ("whsec_hunter22", "whsec_hunter22", SECRET):
        Endpoint("https://short.example/in", secret)
    assert caplog.messages == [
        "A secret for https://short.example has a key of 6 bytes, "
        "and the specification asks for 24."
    ]
