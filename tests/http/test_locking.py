"""A thread that waits for a busy lock is never handed that lock while it sleeps."""

import threading
from types import SimpleNamespace

from celery_webhook_batch.http import keepalive, locking


def test_the_pool_of_idle_connections_polls_its_lock_and_does_not_block_on_it(monkeypatch):
    pool, sleeps = keepalive.KeepAlive(1), []

    def sleep(seconds):
        sleeps.append(seconds)
        if len(sleeps) == 3:
            pool._lock.release()

    monkeypatch.setattr(locking, "time", SimpleNamespace(sleep=sleep))
    pool._lock.acquire()
    taking = threading.Thread(target=pool.take, args=["owner"], daemon=True)
    taking.start()
    taking.join(10)
    assert (taking.is_alive(), len(sleeps), pool._lock.locked()) == (False, 3, False)
