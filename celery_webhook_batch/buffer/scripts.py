"""Runs the buffer's scripts: named arguments in, tagged replies out. See `lua/_args.lua`."""

import json
import logging
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from redis import exceptions

from ..config.settings import Settings
from ..connection import Command, Link, Script
from ..errors import BufferFull, BufferUnavailable, WebhookBatchError
from .keys import Keys

logger = logging.getLogger(__name__)

#: A script gets `None` as nil.
Argument = str | int | list[Any] | None

_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def script(name: str, *, repeatable: bool = True) -> Script:
    return Script("celery_webhook_batch.buffer", name, repeatable=repeatable)


def ms(seconds: float) -> int:
    return round(seconds * 1000)


def refusal(error: Exception) -> WebhookBatchError:
    if isinstance(error, exceptions.OutOfMemoryError) or "OOM command" in str(error):
        return BufferFull("Redis is at maxmemory. Free memory or raise maxmemory.")
    return BufferUnavailable(f"Redis refused: {str(error).rstrip('.')}.")


class ScriptReply(dict[str, Any]):
    """A script's answer: `tag` says what happened, and the items are its fields."""

    def __init__(self, flat: list[Any]) -> None:
        self.tag: str = flat[0].decode()
        super().__init__(zip(map(bytes.decode, flat[1::2]), flat[2::2], strict=True))

    def text(self, name: str) -> str | None:
        return self[name].decode() if name in self else None

    def seconds(self, name: str) -> float | None:
        """A field that holds milliseconds."""
        return int(self[name]) / 1000 if name in self else None


def pack(keys: Sequence[bytes], arguments: Mapping[str, Argument]) -> Command:
    """One call of a script, as `Script.run` takes it."""
    return (len(keys), *keys, _to_json(arguments).encode(errors="replace"))


class ScriptRunner:
    def __init__(self, link: Link, settings: Settings, key_prefix: str = "") -> None:
        self.link = link
        link.replicas = settings.replicas
        self.settings = settings
        self.keys = Keys(key_prefix + settings.prefix)
        self.keys_of = lru_cache(maxsize=4096)(self.keys.of_app)
        self.lock_ms = ms(settings.lock_timeout)

    def call(self, app_id: str, /, **arguments: Argument) -> Command:
        """A call of a script about one app, for `run_all`."""
        arguments["app_id"], arguments["lock_ms"] = app_id, self.lock_ms
        return pack(self.keys_of(app_id), arguments)

    def run(self, script: Script, app_id: str, /, **arguments: Argument) -> ScriptReply:
        return self.run_all(script, [self.call(app_id, **arguments)])[0]

    def run_all(
        self, script: Script, calls: Sequence[Command], *, replicated: bool = False
    ) -> list[ScriptReply]:
        """In one round trip. If `replicated`, it returns only once the replicas have the writes."""
        replies = script.run(self.link, calls, replicated=replicated) if calls else []
        return list(map(ScriptReply, _checked(replies)))

    def run_each(
        self, script: Script, calls: Sequence[tuple[str, Command]], doing: str
    ) -> list[tuple[str, ScriptReply]]:
        """By app id. An app whose keys are damaged is logged, and holds up no other."""
        replies = script.run(self.link, [call for _, call in calls]) if calls else []
        answered = []
        for (app_id, _), flat in zip(calls, replies, strict=True):
            if isinstance(flat, Exception):
                logger.warning("Could not %s app %r. %s", doing, app_id, refusal(flat))
            else:
                answered.append((app_id, ScriptReply(flat)))
        return answered

    def run_commands(self, commands: Sequence[Command]) -> list[Any]:
        """Plain commands, which must be safe to repeat."""
        return _checked(self.link.execute(commands, repeatable=True)) if commands else []


def _checked(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if isinstance(reply, Exception):
            raise refusal(reply)
    return replies
