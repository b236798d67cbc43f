import pytest

from celery_webhook_batch.config.loading import load_settings
from celery_webhook_batch.errors import ConfigurationError
from celery_webhook_batch.web.api.authentication import challenge, security_scheme


def header(name):
    return {"type": "apiKey", "in": "header", "name": name}


@pytest.mark.parametrize(
    ("value", "scheme", "said", "challenged"),
    [
        ("bearer", {"type": "http", "scheme": "bearer"}, "Authorization: Bearer <key>", "Bearer"),
        ("authorization:BEARER <key>", {"type": "http", "scheme": "bearer"}, "Bearer", "Bearer"),
        ("Basic", {"type": "http", "scheme": "basic"}, "basic", 'Basic realm="API"'),
        ("Authorization: Token …", header("Authorization"), "start with `Token `", "Token"),
        ("Authorization: Api-Key", header("Authorization"), "`Api-Key `", "Api-Key"),
        ("Authorization", header("Authorization"), "`Authorization: <key>`", "ApiKey"),
        (" X-Api-Key: ... ", header("X-Api-Key"), "`X-Api-Key: <key>`", "ApiKey"),
        ("X-Auth: Bearer", header("X-Auth"), "`X-Auth: Bearer <key>`", "ApiKey"),
        (None, header("Authorization"), "only a placeholder", "Bearer"),
    ],
)
def test_the_scheme_follows_the_setting(value, scheme, said, challenged):
    settings = load_settings({"api_auth": value})
    found = security_scheme(settings)
    assert said in found.pop("description")
    assert (found, challenge(settings)) == (scheme, challenged)


@pytest.mark.parametrize(
    "value",
    ["Authorization: Bearer hunter", "X-Api-Key: hunter", "Bearer hunter", "Cookie", "A'hunter", 1],
)
def test_a_key_or_a_bad_header_is_refused_and_not_quoted(value):
    with pytest.raises(ConfigurationError, match="webhook_batch_api_auth must be") as error:
        load_settings({"api_auth": value})
    assert "hunter" not in str(error.value)


def test_the_page_for_keys_keeps_its_query_and_anchor():
    url = "https://shop.example/account?tab=api#/keys"
    assert f"<{url}>" in security_scheme(load_settings({"api_keys_url": url}))["description"]


@pytest.mark.parametrize("url", ["javascript:alert(1)", "/keys", "https://a:b@shop.example/"])
def test_a_bad_page_for_keys_is_refused(url):
    with pytest.raises(ConfigurationError, match="webhook_batch_api_keys_url"):
        load_settings({"api_keys_url": url})
