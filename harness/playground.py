"""Leaves the example shop running with made-up data, and an order every few seconds."""

import argparse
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
from .shop import FRAMEWORKS, PARTNERS, Shop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", type=lambda text: text.strip().lower(), choices=FRAMEWORKS)
    framework = parser.parse_args().framework
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="webhook-shop-")))
        redis = stack.enter_context(RedisServer(folder))
        # It checks no signature, since the endpoints that you add get secrets of their own.
        receiver = stack.enter_context(Receiver(verify=False))
        receiver.respond = lambda one: ANSWERS.get(one.path)
        shop = stack.enter_context(Shop(folder, redis.url, receiver, framework))
        shop.start()
        shop.fill()
        print(f"The portal:  {shop.link()}")
        if framework == "django":
            print(f"The admin:   {shop.serve_pages()}/admin/ (user staff, password staff)")
        else:
            print(f"The console: {shop.url}/staff-login")
        print(
            f"The API:     curl -H 'Authorization: Bearer acme-key' {shop.url}/api/endpoints\n"
            f"A receiver:  {receiver.url}/ (its path /erp fails, and most others work)\n"
            "Ctrl-C stops it all, and deletes the data.",
            flush=True,
        )
        for partner in itertools.cycle(PARTNERS):
            time.sleep(3)
            shop.order(partner)


if __name__ == "__main__":
    main()
