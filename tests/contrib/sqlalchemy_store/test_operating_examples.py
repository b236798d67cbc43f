"""What the manual tells an operator to do with stored endpoints, through SQLAlchemy."""

import re
from types import SimpleNamespace

from click.testing import CliRunner
from cryptography.fernet import Fernet

from celery_webhook_batch import recover
from celery_webhook_batch.cli.webhooks import webhooks
from celery_webhook_batch.config.settings import PER_ENDPOINT
from celery_webhook_batch.contrib.sqlalchemy import TenantWebhooks, publish
from harness.processes import ROOT
from tests.support.docs import blocks, run_example

from .helpers import Base, deliver

ENDPOINTS_TABLE = "webhook_batch_webhookendpoint"


def test_the_settings_page_says_which_settings_each_kind_of_endpoint_can_override():
    page = (ROOT / "docs/settings.md").read_text()
    documented = dict(re.findall(r"^\| `(\w+)` \| Yes \| (Yes|No) \|$", page, re.MULTILINE))
    columns = Base.metadata.tables[ENDPOINTS_TABLE].columns
    assert documented == {name: "Yes" if name in columns else "No" for name in PER_ENDPOINT}


def test_tuning_a_stored_endpoint(site, make_endpoint):
    app_id = make_endpoint().app_id
    run_example("tune_a_stored_endpoint.py")["tune"]("t", app_id)
    settings = site.runtime.routes.resolve(app_id).settings
    assert (settings.concurrency, settings.rate_limit, settings.set_aside_after) == (32, 100, 600)


def run_commands(site, page, app_id=""):
    """Run the `webhooks` commands in a page's shell examples."""
    script = "".join(blocks(ROOT / "docs" / page, "sh")).replace("ep_…", app_id)
    for command in re.findall(r"^celery -A proj webhooks ([^>\n]*)", script, re.MULTILINE):
        result = CliRunner().invoke(webhooks, command, obj=SimpleNamespace(app=site.current))
        assert result.exit_code == 0, result.output


def test_the_command_that_tunes_a_stored_endpoint(site, make_endpoint):
    app_id = make_endpoint().app_id
    run_commands(site, "endpoints.md", app_id)
    settings = site.runtime.routes.resolve(app_id).settings
    assert (settings.concurrency, settings.rate_limit, settings.set_aside_after) == (32, 100, 600)


def test_the_command_that_adds_an_endpoint_in_another_format(site):
    run_commands(site, "formats.md")
    assert [endpoint.format for endpoint in TenantWebhooks("acme").endpoints()] == ["cloudevents"]


def test_the_commands_that_send_what_a_disabled_endpoint_missed(site, make_endpoint, session):
    app_id = make_endpoint(enabled=False).app_id
    publish(session, "a", "missed", tenant="t")
    session.commit()
    run_commands(site, "runbook.md", app_id)
    recover()
    assert deliver(site) == ["missed"]


def test_the_setting_that_encrypts_credentials(site, make_endpoint, sql, monkeypatch):
    monkeypatch.setenv("WEBHOOK_ENCRYPTION_KEYS", Fernet.generate_key().decode())
    run_example("encrypt_with_sqlalchemy.py", celery_app=site.app())
    make_endpoint()
    [(url, secret)] = sql(f"SELECT url, secret FROM {ENDPOINTS_TABLE}")
    assert url.startswith("fernet:")
    assert secret.startswith("fernet:")
