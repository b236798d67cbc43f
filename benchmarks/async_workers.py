"""The workers of the two contenders that use asyncio: PgQueuer, and the floor.

python -m benchmarks.async_workers pgqueuer|floor DATABASE_URL
"""

import asyncio
import json
import sys
from contextlib import suppress

import aiohttp
import asyncpg
import uvloop
from pgqueuer import Queries, QueueManager
from pgqueuer.db import AsyncpgDriver

from .project import signed_headers, tls_context

FLOOR_TABLE = """
DROP TABLE IF EXISTS floor_job;
CREATE TABLE floor_job (id bigserial PRIMARY KEY, url text, body text, state text DEFAULT 'new');
CREATE INDEX ON floor_job (id) WHERE state = 'new'
"""
FLOOR_TAKE = """
UPDATE floor_job SET state = 'sending' WHERE id IN
(SELECT id FROM floor_job WHERE state = 'new' ORDER BY id LIMIT 500 FOR UPDATE SKIP LOCKED)
RETURNING id, url, body
"""
FLOOR_FINISH = "UPDATE floor_job SET state = 'delivered' WHERE id = ANY($1)"


async def post(session, url, body, may_retry=True):
    try:
        async with session.post(url, data=body, headers=signed_headers(body)) as response:
            await response.read()
            response.raise_for_status()
    except aiohttp.ClientConnectionError:  # The host closed an idle connection just then.
        if not may_retry:
            raise
        await post(session, url, body, may_retry=False)


async def run_pgqueuer(database, session):
    queries = Queries(AsyncpgDriver(database))
    with suppress(asyncpg.PostgresError):
        await queries.uninstall()
    await queries.install()
    manager = QueueManager(queries)

    @manager.entrypoint("deliver")
    async def deliver(job):
        job = json.loads(job.payload)
        await post(session, job["url"], json.dumps(job["payload"], separators=(",", ":")).encode())

    print("ready", flush=True)
    await manager.run(batch_size=100)


async def run_floor(database, session):
    async def deliver(job):
        await post(session, job["url"], job["body"].encode())
        delivered.append(job["id"])

    await database.execute(FLOOR_TABLE)
    delivered, running = [], set()
    print("ready", flush=True)
    while True:
        for job in await database.fetch(FLOOR_TAKE):
            running.add(task := asyncio.create_task(deliver(job)))
            task.add_done_callback(running.discard)
        if delivered:
            finished, delivered = delivered, []
            await database.execute(FLOOR_FINISH, finished)
        await asyncio.sleep(0.05)


async def main(name, database_url):
    connector = aiohttp.TCPConnector(limit=0, ssl=tls_context())
    async with aiohttp.ClientSession(connector=connector) as session:
        run = {"pgqueuer": run_pgqueuer, "floor": run_floor}[name]
        await run(await asyncpg.connect(database_url), session)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
