import dataclasses
import re
import sqlite3
import sys
from importlib import import_module

import pytest

from celery_webhook_batch import buffer_events, flush_app
from celery_webhook_batch.config.settings import Settings
from harness.processes import ROOT, wait_until
from tests.support.docs import PAGES, run_example, run_readme


def test_the_readme_delivers_an_event(site):
    run_readme(site, sys.executable)


def test_the_receiver_example_drops_a_repeat(site):
    receive = run_example("receive.py")["receive"]
    db = sqlite3.connect(":memory:", check_same_thread=False)
    db.executescript("CREATE TABLE seen (id PRIMARY KEY); CREATE TABLE inbox (event)")
    statuses = []

    def respond(one):
        statuses.append(receive(db, site.receiver.secret, one.body, one.headers))
        return 504 if len(statuses) == 1 else statuses[-1]

    site.receiver.respond = respond
    site.configure(retry_base=0.001).app()
    buffer_events("acme", [1, 2])
    wait_until(lambda: flush_app("acme") or statuses == [204, 204])
    assert db.execute("SELECT * FROM inbox").fetchall() == [("1",), ("2",)]
    assert receive(db, site.receiver.secret, b"{}", site.receiver.requests[0].headers) == 401


def test_the_buffer_example(redis, monkeypatch, capsys):
    monkeypatch.setenv("REDIS_URL", redis.url)
    run_example("buffer.py")
    assert capsys.readouterr().out == "[{'id': 1}, {'id': 2}]\n[{'id': 3}]\n"


def test_the_settings_page_has_every_default():
    page = (ROOT / "docs/settings.md").read_text().partition("\n## Endpoints\n")[0]
    documented = dict(re.findall(r"^\| `(\w+)` \| (?:`(.*?)`|[^`|][^|]*) \|", page, re.MULTILINE))
    assert documented == {one.name: str(one.default or "") for one in dataclasses.fields(Settings)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]


def test_the_tuned_endpoint_example(site):
    names = run_example("tuned.py", url=site.receiver.url, secret=site.receiver.secret)
    site.configure(endpoints=names["ENDPOINTS"]).app()
    for state in ("paid", "sent"):
        names["order_changed"](7, state)
    flush_app("acme")
    assert [event["state"] for event in site.receiver.events()] == ["paid", "sent"]


@pytest.mark.parametrize(
    "module", ["", ".operations", ".testing", ".contrib.sqlalchemy", ".contrib.django"]
)
def test_every_public_name_is_on_the_api_page(module):
    page = (ROOT / "docs/api.md").read_text()
    names = import_module(f"celery_webhook_batch{module}").__all__
    assert [name for name in names if not re.search(rf"`{name}[`(]", page)] == []
