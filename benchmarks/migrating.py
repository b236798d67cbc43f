"""The migrations from version 0.2.0, on PostgreSQL. Run with python -m benchmarks.migrating."""

import json
import sys
import time

import psutil
from django.core.management import call_command

from .hub_rig import django_on_postgres, hub_site, row, sql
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


def migrate(site, label, *target):
    process, start = (
        site.django(
            f"from django.core.management import call_command as run; run{('migrate', *target)}"
        ),
        time.monotonic(),
    )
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
        label, f"{time.monotonic() - start:,.0f} s", f"{longest:.2f} s", f"{memory / 2**20:.0f} MiB"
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
        migrate(site, "The first step, which only adds", "webhook_batch", "0009")
        migrate(site, "The last, which converts", "webhook_batch")
        if left := sql("SELECT count(*) FROM webhook_batch_webhookevent WHERE search_text !~ '^ '"):
            raise SystemExit(f"{left} events were not converted.")


if __name__ == "__main__":
    main()
