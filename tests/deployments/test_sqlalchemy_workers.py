"""Workers of a SQLAlchemy project, on PostgreSQL."""

import pytest
from sqlalchemy import MetaData, NullPool, create_engine, text
from sqlalchemy.orm import Session

from celery_webhook_batch.contrib.sqlalchemy import (
    TenantWebhooks,
    add_tables,
    history,
    publish_many,
)
from harness.databases import as_url, postgres
from harness.processes import wait_until
from harness.site import QUICK

pytestmark = pytest.mark.slow

#: Its pool has a connection when the worker forks.
ENGINE = """
from sqlalchemy import create_engine
engine = create_engine({!r}, connect_args=dict(application_name="worker"))
engine.connect().close()
"""
CONNECTIONS = text("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'worker'")


def test_they_keep_to_three_connections_through_a_fork_and_a_restart(site):
    def publish_and_wait(numbers):
        for tenant in range(200):
            with Session(engine) as session, session.begin():
                publish_many(session, [("a", n) for n in numbers], tenant=tenant)
                counts.append(session.scalar(CONNECTIONS))
        wait_until(lambda: not history.events(state="waiting", limit=1))

    with postgres() as database:
        engine, counts = create_engine(url := as_url(database), poolclass=NullPool), []
        add_tables(metadata := MetaData())
        metadata.create_all(engine)
        site.configure(**QUICK | {"claim_timeout": 30, "timeout": 15}, database=url).app()
        for tenant in range(200):
            TenantWebhooks(tenant, staff=True).create(**site.receiver.endpoint(f"/{tenant}"))
        (site.folder / "own_engine.py").write_text(ENGINE.format(url))
        site.python_path.append(str(site.folder))
        site.configure(database="own_engine.engine")
        site.beat()
        worker = site.worker()
        publish_and_wait([1, 2])
        assert 2 < max(counts) <= 2 + 2 * 3  # Beat and the parent have the project's own one.
        database.crash()
        publish_and_wait([3, 4])
        assert max(counts) <= 2 + 2 * 3
        assert "Traceback" not in worker.output()
        worker.stop()
    for tenant in range(200):
        events = {one["id"]: one["data"] for one in site.receiver.events(f"/{tenant}")}
        assert list(events.values()) == [1, 2, 3, 4]
