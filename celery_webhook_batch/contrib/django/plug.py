"""What the app adds to the package: see `extension.Extension`."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from django.db import DEFAULT_DB_ALIAS, Error

from ...buffer import Append
from ...config.endpoint import Endpoint
from ...errors import WebhookBatchError
from ...runtime.core import Runtime
from . import history, outbox, syncing
from .models import ENDPOINT_APP_ID, endpoints

logger = logging.getLogger(__name__)


class DjangoExtension:
    def __init__(self) -> None:
        self._reported: set[str] = set()

    def owns(self, app_id: str) -> bool:
        return bool(ENDPOINT_APP_ID.fullmatch(app_id))

    def resolve(self, app_id: str) -> Endpoint | None:
        found = endpoints().filter(app_id=app_id).first()
        return found.as_endpoint() if found else None

    def defer(self, connection: Any, runtime: Runtime, append: Append) -> bool:
        if not outbox.is_on(connection.alias):
            return False
        box = runtime.part(outbox.Outbox)
        box.write(connection, box.rows([append]))
        return True

    def recover(self, runtime: Runtime) -> None:
        turn = max(runtime.settings.recovery_interval, 2) / 2
        for alias in outbox.aliases():
            relay = partial(runtime.part(outbox.Outbox).relay, alias, time.monotonic() + turn)
            # Another database may be a replica, or never have been migrated.
            self._try(
                f"relay the outbox of database {alias!r}", relay, once=alias != DEFAULT_DB_ALIAS
            )
        self._try("apply changes to endpoints", partial(syncing.sync_pending, runtime.app))
        days = runtime.settings.history_days
        self._try("prune the history", partial(history.prune, days, time.monotonic() + turn / 2))

    def purge(self, app_id: str) -> int:
        history.purge(app_id)
        events = 0
        for alias in outbox.aliases():
            try:
                events += outbox.purge(alias, app_id)
            except Error:
                if alias == DEFAULT_DB_ALIAS:
                    raise
                logger.warning("Could not purge the outbox of database %r.", alias)
        return events

    def _try(self, what: str, step: Callable[[], None], *, once: bool = False) -> None:
        try:
            step()
        except (Error, WebhookBatchError) as error:
            if not (once and what in self._reported):
                logger.warning("Could not %s: %s", what, error)
            self._reported.add(what)
        else:
            self._reported.discard(what)
