"""Upgrades from 0.2.0 and 0.3.0, on PostgreSQL. Run with python -m benchmarks.migrating."""

import json
import sys
import time
from contextlib import contextmanager

import psutil
from alembic.migration import MigrationContext
from alembic.operations import Operations
from django.core.management import call_command
from sqlalchemy import create_engine, inspect

from harness.processes import celery
from harness.site import PROJECT
from tests.upgrade import alembic_of_0_3_0

from .hub_rig import database_url, django_on_postgres, hub_site, row, sql
from .rig import event

EVENTS, IN_A_REQUEST = 1_000_000, 10
_ID = "'evt_' || md5(n::text)"
_BODY = f"""'{{"id":"' || {_ID} || '","type":"a","timestamp":"2026","data":' || %(data)s || '}}'"""
#: As version 0.2.0 writes them: so many events, for one endpoint.
ROWS = [
    f"""
    INSERT INTO webhook_batch_webhookevent (id, event_id, tenant, tenant_digest, event_type,
        created_at, body, size, search_text, ordering_digest, span, prunable_from)
    SELECT n, {_ID}, n %% 3000, md5((n %% 3000)::text), 'a', now(), {_BODY}, 300, {_BODY}, '', '',
        now()
    FROM generate_series(1, %(last)s::int) n
    """,
    """
    INSERT INTO webhook_batch_delivery (event_id, endpoint_id, state, generation)
    SELECT n, 'ep_1', 'delivered', 0 FROM generate_series(1, %(last)s::int) n
    """,
]
HISTORY = [
    f"""
    INSERT INTO webhook_batch_sentbatch (id, webhook_id, app_id, body, event_count, delivered,
        last_result, last_attempt_at)
    SELECT (id - 1) / {IN_A_REQUEST}, 'msg_' || md5(min(id)::text), 'ep_1', string_agg(body, ','),
        count(*), true, 'HTTP 200', now()
    FROM webhook_batch_webhookevent GROUP BY 1
    """,
    f"""
    INSERT INTO webhook_batch_sentevent (batch_id, event_id)
    SELECT (id - 1) / {IN_A_REQUEST}, event_id FROM webhook_batch_webhookevent
    """,
    """
    INSERT INTO webhook_batch_batchattempt (batch_id, at, delivered, error, duration, response)
    SELECT id, now(), true, '', 0.1, '' FROM webhook_batch_sentbatch
    """,
    "VACUUM ANALYZE",
]
#: It touches the tables that a publisher and a worker write to, and works before and after.
PROBE = [
    f"UPDATE webhook_batch_{table} SET id = id WHERE id = 1"
    for table in ("webhookevent", "delivery", "sentbatch", "sentevent", "batchattempt")
]


#: What `alembic revision --autogenerate` and `alembic upgrade head` do, without the files.
ALEMBIC = """
from alembic.autogenerate import produce_migrations
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import MetaData, create_engine
from celery_webhook_batch.contrib.sqlalchemy import add_tables
add_tables(metadata := MetaData())
with create_engine({!r}).begin() as connection:
    context = MigrationContext.configure(connection)
    for group in produce_migrations(context, metadata).upgrade_ops.ops:
        for operation in getattr(group, "ops", [group]):
            Operations(context).invoke(operation)
"""


@contextmanager
def copy_for_sqlalchemy():
    """Copy Django's rows to the tables that SQLAlchemy has in 0.3.0, and yield the URL of these."""
    url = database_url().replace(":", "+psycopg:", 1) + "?options=-csearch_path=copied"
    sql("CREATE SCHEMA copied")
    with create_engine(url).begin() as connection:
        with Operations.context(MigrationContext.configure(connection)):
            alembic_of_0_3_0.upgrade()
        for table in (inspector := inspect(connection)).get_table_names():
            names = ", ".join(f'"{column["name"]}"' for column in inspector.get_columns(table))
            if sql(f"SELECT count(*) FROM {table}"):
                connection.exec_driver_sql(
                    f"INSERT INTO {table} ({names}) SELECT {names} FROM public.{table}"
                )
    sql("VACUUM ANALYZE")
    sql("SET search_path = copied")
    yield url
    sql("DROP SCHEMA copied CASCADE")
    sql("RESET search_path")


def migrate_django(site, *target):
    arguments = ("migrate", "webhook_batch", *target)
    return site.django(f"from django.core.management import call_command; call_command{arguments}")


def watch(label, process):
    """Keep writing to the tables until the process has ended, and print the results."""
    start = time.monotonic()
    longest = memory = 0
    while process.running:
        memory = max(memory, psutil.Process(process.popen.pid).memory_info().rss)
        asked = time.monotonic()
        for statement in PROBE:
            sql(statement)
        longest = max(longest, time.monotonic() - asked)
        time.sleep(0.02)
    process.check()
    row(
        label, f"{time.monotonic() - start:,.1f} s", f"{longest:.2f} s", f"{memory / 2**20:.0f} MiB"
    )


def main():
    with django_on_postgres(), hub_site() as site:
        call_command("migrate", "webhook_batch", "0006", verbosity=0)
        values = {"last": int(sys.argv[1]) if sys.argv[1:] else EVENTS}
        for statement in ROWS:
            sql(statement, values | {"data": json.dumps(event(0), separators=(",", ":"))})
        for statement in HISTORY:
            sql(statement)
        row(f"{values['last']:,} events", "Time", "A writer's longest wait", "Memory")
        print("|---|---:|---:|---:|")
        watch("From 0.2.0: the first step, which only adds", migrate_django(site, "0009"))
        watch("From 0.2.0: the step that converts the rows", migrate_django(site, "0011"))
        with copy_for_sqlalchemy() as url:
            watch(
                "From 0.3.0 with Alembic", site.process([sys.executable, "-c", ALEMBIC.format(url)])
            )
        with copy_for_sqlalchemy() as url:
            env = {"PROJECT_SETTINGS": json.dumps({"webhook_batch_database": url})}
            command = site.process(celery(PROJECT, "webhooks", "migrate"), env=env)
            watch("From 0.3.0 with `webhooks migrate`", command)
        watch("From 0.3.0 with Django", migrate_django(site))
        if left := sql("SELECT count(*) FROM webhook_batch_webhookevent WHERE search_text !~ '^ '"):
            raise SystemExit(f"{left} events were not converted.")


if __name__ == "__main__":
    main()
