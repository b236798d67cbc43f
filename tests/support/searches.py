"""Makes a search take as long as it would in a huge table."""

from celery_webhook_batch.hub.store import search
from celery_webhook_batch.hub.store.sql import Sql
from celery_webhook_batch.hub.tenants import limits


def make_searches_endless(monkeypatch):
    """Have the database work for many minutes on each search, with a deadline of 0.2 seconds."""
    digits = " UNION ALL ".join(f"SELECT {digit} AS n" for digit in range(10))
    tables = ", ".join(f"({digits}) AS endless{index}" for index in range(10))
    total = " + ".join(f"endless{index}.n" for index in range(10))
    condition = Sql(f"(SELECT COUNT(*) FROM {tables} WHERE {total} < -event.id) = 0")
    monkeypatch.setattr(search, "_in_text", lambda *_: condition)
    monkeypatch.setattr(limits, "SEARCH_SECONDS", 0.2)
