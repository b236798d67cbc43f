"""What the Django app adds to the package: see `config.plugins`."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from django.db import DEFAULT_DB_ALIAS, Error

from ...buffer import Append
from ...config import plugins
from ...errors import WebhookBatchError
from ...runtime.core import Runtime
from . import erasing, incidents, outbox, pruning, syncing
from .databases import unless_unreadable
from .event_log import DatabaseLog

logger = logging.getLogger(__name__)


def install() -> None:
    plugins.event_logs.append(DatabaseLog())
    plugins.transaction_stores.append(_OutboxStore())
    plugins.recovery_steps.append(_Housekeeping())
    plugins.erasers.append(_erase)


class _OutboxStore:
    def store(self, runtime: Runtime, connection: Any, append: Append) -> bool:
        box = runtime.shared(outbox.Outbox)
        if connection is None:
            return box.write_if_behind(append)
        if not outbox.is_available(connection.alias):
            return False
        box.write(connection, box.rows([append]))
        return True

    def backlogs(self, app_ids: Sequence[str] | None) -> dict[str, plugins.Backlog]:
        found: dict[str, plugins.Backlog] = {}
        for alias in outbox.aliases():
            with unless_unreadable(alias):
                for app_id, backlog in outbox.backlogs(alias, app_ids):
                    events, age = found.get(app_id, (0, 0))
                    found[app_id] = plugins.Backlog(
                        events + backlog.events, max(age, backlog.oldest_age)
                    )
        return found

    def peek(self, app_id: str) -> Iterator[bytes]:
        for alias in outbox.aliases():
            with unless_unreadable(alias):
                yield from outbox.peek(alias, app_id)


class _Housekeeping:
    """What recovery does in the database."""

    def __init__(self) -> None:
        self._failing_chores: set[str] = set()

    def __call__(self, runtime: Runtime) -> None:
        seconds = max(runtime.settings.recovery_interval, 2) / 2
        for alias in outbox.aliases():
            relay = partial(runtime.shared(outbox.Outbox).relay, alias, time.monotonic() + seconds)
            # Another database may be a replica, or never have been migrated.
            chore = f"relay the outbox of database {alias!r}"
            self._do(chore, relay, warn_once=alias != DEFAULT_DB_ALIAS)
        self._do("apply changes to endpoints", partial(syncing.sync_pending, runtime))
        self._do("finish erasing events", partial(erasing.repeat_pending, runtime))
        self._do("disable dead endpoints", partial(incidents.disable_the_dead, runtime))
        self._do("wake endpoints", partial(syncing.wake_the_waiting, runtime))
        days = runtime.settings.history_days
        self._do("prune the history", partial(pruning.prune, days, time.monotonic() + seconds / 2))

    def _do(self, chore: str, run: Callable[[], None], *, warn_once: bool = False) -> None:
        try:
            run()
        except (Error, WebhookBatchError) as error:
            if not (warn_once and chore in self._failing_chores):
                logger.warning("Could not %s: %s", chore, error)
            self._failing_chores.add(chore)
        else:
            self._failing_chores.discard(chore)


def _erase(app_id: str) -> int:
    events = pruning.purge(app_id)
    for alias in outbox.aliases():
        try:
            events += outbox.purge(alias, app_id)
        except Error:
            if alias == DEFAULT_DB_ALIAS:
                raise
            logger.warning("Could not purge the outbox of database %r.", alias)
    return events
