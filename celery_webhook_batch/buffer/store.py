"""Runs the buffer's scripts with an app's keys, and turns Redis's refusals into our errors."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from redis import exceptions

from ..config.settings import Settings
from ..connection import Command, Link, Script
from ..errors import BufferFull, BufferUnavailable, WebhookBatchError
from .keys import Keys


def script(name: str, *, repeatable: bool = True) -> Script:
    return Script("celery_webhook_batch.buffer", name, repeatable=repeatable)


def ms(seconds: float) -> int:
    return round(seconds * 1000)


def refusal(error: Exception) -> WebhookBatchError:
    if isinstance(error, exceptions.OutOfMemoryError) or "OOM command" in str(error):
        return BufferFull("Redis is at maxmemory. Free memory or raise maxmemory.")
    return BufferUnavailable(f"Redis refused: {str(error).rstrip('.')}.")


class Store:
    def __init__(self, link: Link, settings: Settings, key_prefix: str = "") -> None:
        self.link = link
        self.settings = settings
        self.keys = Keys(key_prefix + settings.prefix)
        self._keys_of = lru_cache(maxsize=4096)(self.keys.of_app)
        # The lock outlasts the debounce window, however long that is.
        self._lock_ms = b"%d" % ms(settings.lock_timeout + settings.delay)

    def call(self, app_id: str, arguments: Command = (), more_keys: Command = ()) -> Command:
        keys = self._keys_of(app_id) + more_keys
        return (len(keys), *keys, app_id, self._lock_ms, *arguments)

    def run(self, script: Script, app_id: str, *arguments: bytes | str | int) -> Any:
        return self.run_all(script, [self.call(app_id, arguments)])[0]

    def run_all(self, script: Script, calls: Sequence[Command]) -> list[Any]:
        return _checked(script.run(self.link, calls) if calls else [])

    def read(self, commands: Sequence[Command]) -> list[Any]:
        """Plain commands, which must be safe to repeat."""
        return _checked(self.link.execute(commands, repeatable=True))


def _checked(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if isinstance(reply, Exception):
            raise refusal(reply)
    return replies
