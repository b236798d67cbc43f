"""Runs the example project, kills its worker in mid-batch, and counts what arrived."""

import signal
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from celery_webhook_batch.testing import Delivery, Receiver

from .processes import QUICK_WORKER, ROOT, Process, celery
from .redis_server import RedisServer
from .tally import tally

PARTNERS = ["acme", "globex", "initech"]
EACH = 1000
KILL_AT_REQUEST = 12


def run(stack: ExitStack, project: Path) -> bool:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="webhook-demo-")))
    redis = stack.enter_context(RedisServer(folder))
    receiver = stack.enter_context(Receiver())
    env = {"REDIS_URL": redis.url, "WEBHOOK_URL": receiver.url, "WEBHOOK_SECRET": receiver.secret}

    def start(name: str, command: list[object]) -> Process:
        return stack.enter_context(Process(command, folder / f"{name}.log", env, cwd=project))

    print("Starting Redis, a worker, beat and a receiver that verifies signatures.")
    worker = start("worker", celery("shop", "worker", "-c", 2, "-l", "info", *QUICK_WORKER))
    start("beat", celery("shop", "beat", "-s", folder / "schedule"))
    worker.wait_for_output("ready.")
    killed, turn, seen = threading.Event(), threading.Lock(), set()

    def show(batch: Delivery) -> None:
        with turn:
            note = "  (a repeat: same id, same bytes)" if batch.webhook_id in seen else ""
            seen.add(batch.webhook_id)
            print(f"  {batch.path:<9} {batch.webhook_id[:12]}  {len(batch.events):>3} events{note}")
            if len(seen) >= KILL_AT_REQUEST and not killed.is_set():
                worker.kill()
                print("Killed the worker with SIGKILL before it got this batch's answer.")
                killed.set()

    receiver.respond = show
    start("shop", [sys.executable, "shop.py", EACH])
    if killed.wait(20):
        print("Starting a new worker. Beat will recover the abandoned batch.")
        worker.start()
    with suppress(AssertionError):
        receiver.wait_for(EACH * len(PARTNERS), timeout=20)

    sent = {f"/{partner}": range(EACH) for partner in PARTNERS}
    result = tally(receiver.requests, sent, lambda path, event: (path, event["id"]))
    print(
        f"\n{result.delivered:,} events for {len(PARTNERS)} apps in {len(seen)} batches\n"
        f"lost: {result.lost}   out of order: {result.out_of_order}   "
        f"repeated batches: {result.repeated} (dropped by their id)"
    )
    if not result.clean:
        print(result, worker.output()[-3000:], sep="\n")
    return result.clean and killed.is_set()


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with ExitStack() as stack:
        clean = run(stack, Path(sys.argv[1]) if sys.argv[1:] else ROOT / "example_project")
    sys.exit(0 if clean else 1)


if __name__ == "__main__":
    main()
