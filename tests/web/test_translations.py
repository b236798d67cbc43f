import pytest

from celery_webhook_batch.config.settings import Settings
from celery_webhook_batch.hub.history import attempt_errors
from celery_webhook_batch.hub.tenants import languages
from harness import messages

from .language_suite import write_translation


@pytest.mark.parametrize("file", sorted(languages.OURS.glob("*.po")), ids=lambda path: path.stem)
def test_a_translation_has_every_text_and_no_other(file):
    """Run `python -m harness.messages` to add the new texts and drop the old texts."""
    translated = [message for message in messages.read(file) if message.id]
    assert {message.id for message in translated} == set(messages.texts())
    for message in translated:
        assert all(message.string if message.pluralizable else [message.string]), message.id
        if not message.pluralizable:
            assert languages._placeholders(message.string) == languages._placeholders(message.id), (
                message.id
            )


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
