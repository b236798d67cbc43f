import pytest

from celery_webhook_batch.config.settings import Settings
from celery_webhook_batch.hub.history import attempt_errors
from celery_webhook_batch.hub.tenants import languages
from harness import messages

from .language_suite import write_translation


@pytest.mark.parametrize("file", sorted(languages.OURS.glob("*.po")), ids=lambda one: one.stem)
def test_a_translation_has_every_text_and_no_other(file):
    """`python -m harness.messages` adds the new ones, and drops the old."""
    found = [one for one in messages.read(file) if one.id]
    assert {one.id for one in found} == set(messages.texts())
    for one in found:
        assert all(one.string if one.pluralizable else [one.string]), one.id
        if not one.pluralizable:
            assert languages._placeholders(one.string) == languages._placeholders(one.id), one.id


@pytest.mark.parametrize("text", ["Offen {oher}", "Offen {other.__class__}", "Offen {other"])
def test_a_file_with_a_wrong_placeholder_is_named_and_left_out(tmp_path, text):
    write_translation(tmp_path, "de", {"Open {other}": text})
    settings = Settings(translations=str(tmp_path))
    [(message, _)] = languages.problems(settings)
    assert "de.po cannot be used" in message
    assert languages.choose(settings, ["de"]).texts.gettext("Open {other}") == "{other} öffnen"


@pytest.mark.parametrize(
    "error",
    [
        "refused to connect to db.internal (10.1.2.3), which is not a public address",
        "TLS certificate refused: expired (for a private authority, set internal)",
        "the endpoint resolver raised OperationalError at /srv/internal.py:3",
        "the proxy answered 407 when asked for internal:443",
    ],
)
def test_internal_errors_stay_internal(error):
    assert "internal" not in attempt_errors.for_customers(error)
