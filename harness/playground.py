"""Leaves the example shop running with made-up data, and an order every few seconds."""

import itertools
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from celery_webhook_batch.testing import Receiver

from .made_up import ANSWERS
from .redis_server import RedisServer
from .shop import PARTNERS, Shop


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="webhook-shop-")))
        redis = stack.enter_context(RedisServer(folder))
        # It checks no signature, since the endpoints that you add get secrets of their own.
        receiver = stack.enter_context(Receiver(verify=False))
        receiver.respond = lambda one: ANSWERS.get(one.path)
        shop = stack.enter_context(Shop(folder, redis.url, receiver, "django"))
        shop.start()
        shop.fill()
        link, address = shop.link(), shop.serve_pages()
        print(
            f"The portal:  {link}\n"
            f"The admin:   {address}/admin/ (user staff, password staff)\n"
            f"A receiver:  {receiver.url}/ (its path /erp fails, and most others work)\n"
            "Ctrl-C stops it all, and deletes the data.",
            flush=True,
        )
        for partner in itertools.cycle(PARTNERS):
            time.sleep(3)
            shop.order(partner)


if __name__ == "__main__":
    main()
