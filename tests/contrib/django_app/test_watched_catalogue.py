"""Django's system check and an entry of the catalogue that contradicts a `watch`."""

from django.core import checks

from tests.support.watched_types import watched


def test_the_system_check_refuses_keep_latest_for_updates(site):
    with watched("crate", "status"):
        site.configure(event_types={"crate.updated": {"keep_latest": True}}).app()
        [error] = checks.run_checks()
    assert error.id == "webhook_batch.E001"
    assert '"keep_latest" would drop updates' in error.msg
