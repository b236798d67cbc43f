"""Fast delete beside the common recipe and one Lua script over the whole list.

python -m benchmarks.fast_delete [--alone] [case ...]

A case is named after the queue's length and its matches, such as 100k-half or 1m-1%. With no name,
the cases of 100,000 messages and the case of huge messages are run.
"""

import argparse
import json
import multiprocessing
import random
import tempfile
import time
import uuid
from pathlib import Path

import psutil
import redis
from celery import Celery

from celery_webhook_batch import Control
from harness.redis_server import RedisServer

ONE_SCRIPT = """
local removed = 0
for i, raw in ipairs(redis.call('LRANGE', KEYS[1], 0, -1)) do
  if cjson.decode(raw).headers.task == ARGV[1] then
    redis.call('LSET', KEYS[1], i - 1, 'tombstone')
    removed = removed + 1
  end
end
redis.call('LREM', KEYS[1], 0, 'tombstone')
return removed
"""
#: Seconds after which an alternative counts as not finishing.
PATIENCE = 30
LENGTHS = {"100k": 100_000, "300k": 300_000, "1m": 1_000_000}
SHARES = {"one": 0, "1%": 0.01, "10%": 0.1, "half": 0.5, "all": 1}
#: For each case: the queue's length, the share that matches, and the bytes of a task's argument.
CASES = {
    f"{length}-{share}": (LENGTHS[length], SHARES[share], 10)
    for length in LENGTHS
    for share in SHARES
} | {"huge": (500, 0.1, 750_000)}
DEFAULT_CASES = ["100k-one", "100k-1%", "100k-half", "100k-all", "huge"]


def ours(url):
    control = Control(Celery(broker=url))
    return lambda: control.delete_by_name("proj.spam")


def recipe(url):
    client = redis.Redis.from_url(url, socket_timeout=None)
    return lambda: sum(
        client.lrem("celery", 1, raw)
        for raw in client.lrange("celery", 0, -1)
        if json.loads(raw)["headers"]["task"] == "proj.spam"
    )


def one_script(url):
    client = redis.Redis.from_url(url, socket_timeout=None)
    return lambda: client.eval(ONE_SCRIPT, 1, "celery", "proj.spam")


METHODS = {"fast delete": ours, "recipe": recipe, "one script": one_script}


def fill(server, length, share, argument_bytes, name="proj.spam", **options):
    """Celery publishes one message of each name; the rest are those with new ids."""
    templates = []
    with Celery(broker=server.url) as app:
        for one in ("proj.hams", name):
            task_id = app.send_task(one, ["x" * argument_bytes], **options).id
            raw = server.client.rpop("celery")
            tag = json.loads(raw)["properties"]["delivery_tag"]
            templates.append((raw, task_id.encode(), tag.encode()))
    rng = random.Random(1)
    matches = set(rng.sample(range(length), round(length * share))) if share else {length // 2}
    step = max(1, 2**20 // len(raw))
    for start in range(0, length, step):
        messages = []
        for n in range(start, min(start + step, length)):
            raw, task_id, tag = templates[n in matches]
            fresh = str(uuid.UUID(int=rng.getrandbits(128))).encode()
            messages.append(raw.replace(task_id, fresh).replace(tag, fresh[::-1]))
        server.client.lpush("celery", *messages)
    return len(matches)


def child(method, url, pipe):
    run = METHODS[method](url)
    pipe.send("ready")
    pipe.recv()
    start = time.perf_counter()
    removed = run()
    pipe.send((removed, time.perf_counter() - start))
    pipe.recv()


def cpu_seconds(server):
    info = server.client.info("cpu")
    return info["used_cpu_sys"] + info["used_cpu_user"]


def measure(method, *case):
    """Return the figures for the table's columns, or `None` if the method takes too long."""
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder)) as server:
        expected = fill(server, *case)
        context = multiprocessing.get_context("spawn")
        pipe, far_end = context.Pipe()
        process = context.Process(target=child, args=(method, server.url, far_end))
        process.start()
        try:
            pipe.recv()
            server.client.config_set("slowlog-log-slower-than", 200)
            server.client.config_set("slowlog-max-len", 100_000)
            server.client.config_resetstat()
            watched = psutil.Process(process.pid)
            before = peak = watched.memory_info().rss
            deadline = time.monotonic() + PATIENCE * (40 if method == "fast delete" else 1)
            cpu_before = cpu_seconds(server)
            pipe.send("go")
            while not pipe.poll(0.02):
                peak = max(peak, watched.memory_info().rss)
                if time.monotonic() > deadline:
                    return None
            removed, seconds = pipe.recv()
            cpu = cpu_seconds(server) - cpu_before
        finally:
            process.kill()
        if removed != expected or server.client.llen("celery") != case[0] - expected:
            raise SystemExit(f"{method} removed {removed} of {expected}")
        stats = server.client.info("commandstats")
        calls = stats.get("cmdstat_evalsha", {}).get("calls", 0)
        lrem, lset = (
            stats.get(f"cmdstat_{name}", {}).get("usec", 0) / 1e6 for name in ("lrem", "lset")
        )
        log = server.client.slowlog_get(100_000)
        scripts = sorted((e["duration"] for e in log if e["command"][:4] == b"EVAL"), reverse=True)
        p99 = ([*scripts, *[200] * calls][calls // 100]) / 1000 if calls else 0
        longest = max((entry["duration"] for entry in log), default=200) / 1000
        return seconds, cpu, lrem, lset, longest, p99, (peak - before) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    listed = ", ".join(CASES).replace("%", "%%")
    parser.add_argument("cases", nargs="*", metavar="case", help=f"of {listed}")
    parser.add_argument("--alone", action="store_true", help="leave out the two alternatives")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"No case is named {unknown[0]}. Choose from {', '.join(CASES)}.")
    print(
        "| Queue | Matches | Method | Total (s) | Redis's CPU (s) | In LREM (s) | In LSET (s) "
        "| Longest command (ms) | p99 (ms) | Client (MB) |"
    )
    print("|---|---|---|" + "---:|" * 7)
    for length, share, size in map(CASES.get, options.cases or DEFAULT_CASES):
        label = (
            f"| {length:,}{' of 1 MB' if size > 10 else ''} | {f'{share:.0%}' if share else 'one'}"
        )
        for method in ["fast delete"] if options.alone else METHODS:
            if (found := measure(method, length, share, size)) is None:
                print(f"{label} | {method} | over {PATIENCE} |{' |' * 6}", flush=True)
                continue
            *times, longest, p99, memory = found
            cells = [f"{seconds:.2f}" for seconds in times]
            cells += [f"{longest:,.1f}", f"{p99:.1f}" if p99 else "", f"{memory:,.0f}"]
            print(f"{label} | {method} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
