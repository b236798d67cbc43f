"""A steady stream of numbered events from a thread."""

import threading
from contextlib import suppress

from celery_webhook_batch import BufferUnavailable, buffer_event, operations

from .processes import wait_until
from .site import Site
from .tally import Tally, tally


class Traffic(threading.Thread):
    """Retries with an idempotency key when Redis is away, as a careful user would."""

    def __init__(self, site: Site, app_ids: list[str], pause: float = 0.002) -> None:
        super().__init__(daemon=True)
        self._site, self._app, self._app_ids, self._pause = site, site.current, app_ids, pause
        self._stopping = threading.Event()
        self.count = self.errors = 0

    def run(self) -> None:
        self._app.set_current()
        unsure = False
        while not self._stopping.wait(self._pause) or unsure:
            try:
                app_id = self._app_ids[self.count % len(self._app_ids)]
                buffer_event(app_id, self.count, idempotency_key=self.count)
                self.count, unsure = self.count + 1, False
            except BufferUnavailable:
                self.errors, unsure = self.errors + 1, self.errors < 100_000

    def flow(self, count: int) -> None:
        """Wait until this many more have been buffered."""
        goal = self.count + count
        wait_until(lambda: self.count >= goal, timeout=60)

    def finish(self) -> Tally:
        self._stopping.set()
        self.join()
        with suppress(TimeoutError):
            wait_until(lambda: not operations.statuses(app=self._app), 60)
        step = len(self._app_ids)
        sent = {f"/{name}": range(n, self.count, step) for n, name in enumerate(self._app_ids)}
        return tally(self._site.receiver.requests, sent, lambda path, event: (path, event))

    def __enter__(self) -> "Traffic":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
