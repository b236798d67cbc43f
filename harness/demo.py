"""Drives the example shop, puts its webhooks through some trouble, and counts what arrived."""

import signal
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from celery_webhook_batch.testing import Delivery, Receiver, Reply

from .processes import wait_until
from .redis_server import RedisServer
from .shop import PARTNERS, Shop
from .tally import tally

ORDERS = 900
KILL_AT_BATCH = 9
#: One of acme's, which it refuses.
BAD_ORDER = 301


class Show:
    """Plays the endpoints, prints each batch, and kills the worker under one of them."""

    def __init__(self, shop: Shop) -> None:
        self._shop, self._turn = shop, threading.Lock()
        self.seen: set[str] = set()
        self.victim: str | None = None
        self.recovered, self.is_initech_down = False, True

    def __call__(self, batch: Delivery) -> Reply:
        reply, note = Reply(), ""
        if batch.path == "/globex":
            reply, note = Reply(delay=0.5), "slowly"
        elif batch.path == "/initech" and self.is_initech_down:
            reply, note = Reply(503), "503: down"
        elif any(
            event["data"]["id"] == BAD_ORDER for event in batch.events if batch.path == "/acme"
        ):
            reply, note = Reply(422), f"422: it refuses order {BAD_ORDER}"
        self._note(batch, note, is_accepted=reply.status == 200)
        return reply

    def _note(self, batch: Delivery, note: str, is_accepted: bool) -> None:
        with self._turn:
            if is_accepted and batch.webhook_id in self.seen:
                note += " (a repeat: same id, same bytes)"
            if is_accepted:
                self.seen.add(batch.webhook_id)
            self.recovered |= batch.webhook_id == self.victim
            count = len(batch.events)
            print(f"  {batch.path:<10} {batch.webhook_id[:12]}  {count:>3} events  {note.strip()}")
            if len(self.seen) >= KILL_AT_BATCH and batch.path == "/warehouse" and not self.victim:
                self.victim = batch.webhook_id
                self._shop.worker.kill()
                print("Killed the worker with SIGKILL before it got this batch's answer.")
                print("Starting a new one. It takes the batch over when the claim runs out.")
                self._shop.worker.start()


def run(stack: ExitStack) -> bool:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="webhook-demo-")))
    print("Starting Redis, the Django shop, a worker, beat and a receiver that checks signatures.")
    redis = stack.enter_context(RedisServer(folder))
    receiver = stack.enter_context(Receiver())
    shop = stack.enter_context(Shop(folder, redis.url, receiver, "django"))
    shop.start()
    show = receiver.respond = Show(shop)

    print(
        f"Placing {ORDERS:,} orders over HTTP. Globex is slow, Initech is down, and Acme is strict."
    )
    sent: dict[str, list[int | None]] = {f"/{partner}": [] for partner in [*PARTNERS, "warehouse"]}
    for number in range(ORDERS):
        partner = PARTNERS[number % len(PARTNERS)]
        _, order_id = shop.order(partner)
        sent[f"/{partner}"].append(order_id)
        sent["/warehouse"].append(order_id)
        if number == ORDERS // 2:
            print("Initech is back. It catches up, in order, at its next attempt.")
            show.is_initech_down = False
    sent["/acme"].remove(BAD_ORDER)
    with suppress(AssertionError, TimeoutError):
        receiver.wait_for(2 * ORDERS - 1, timeout=40)
        wait_until(lambda: show.recovered, timeout=10)
        wait_until(lambda: "It is now a dead letter" in shop.worker.output(), timeout=10)
        print(f"Order {BAD_ORDER} was set aside, so that Acme's later orders could go:")
        print(shop.command("webhooks", "status", "--tenant", "acme"), end="")

    result = tally(receiver.requests, sent, lambda path, event: (path, event["data"]["id"]))
    print(
        f"\n{result.delivered:,} events for {len(sent)} apps in {len(show.seen)} batches\n"
        f"lost: {result.lost}   out of order: {result.out_of_order}   "
        f"repeated batches: {result.repeated} (dropped by their id)"
    )
    if not result.clean:
        print(result, shop.web.output()[-3000:], shop.worker.output()[-3000:], sep="\n")
    return result.clean and show.recovered


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with ExitStack() as stack:
        clean = run(stack)
    sys.exit(0 if clean else 1)


if __name__ == "__main__":
    main()
