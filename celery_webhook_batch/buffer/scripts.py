"""Runs the buffer's Lua scripts.

A script takes its named arguments as one JSON object (see `lua/_args.lua`). It replies with a tag
that says what happened, followed by named fields (see `lua/_reply.lua`).
"""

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

#: The value of a script's named argument. `None` becomes nil in Lua.
Argument = str | int | list[Any] | None

_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def script(name: str, *, repeatable: bool = True) -> Script:
    """Load `lua/<name>.lua`. Pass `repeatable=False` if running it twice would do harm."""
    return Script("celery_webhook_batch.buffer", name, repeatable=repeatable)


def ms(seconds: float) -> int:
    """Convert seconds to whole milliseconds."""
    return round(seconds * 1000)


def translate_error(error: Exception) -> WebhookBatchError:
    """Convert an error reply from Redis into `BufferFull` or `BufferUnavailable`."""
    if isinstance(error, exceptions.OutOfMemoryError) or "OOM command" in str(error):
        return BufferFull("Redis is at maxmemory. Free memory or raise maxmemory.")
    return BufferUnavailable(f"Redis refused: {str(error).rstrip('.')}.")


class ScriptReply(dict[str, Any]):
    """A Lua script's reply, as a dict of its fields. The attribute `tag` says what happened."""

    def __init__(self, flat: list[Any]) -> None:
        self.tag: str = flat[0].decode()
        super().__init__(zip(map(bytes.decode, flat[1::2]), flat[2::2], strict=True))

    def text(self, name: str) -> str | None:
        """Return a field as a string, or `None` if the reply lacks it."""
        return self[name].decode() if name in self else None

    def seconds(self, name: str) -> float | None:
        """Convert the field `name` from milliseconds to seconds. Return `None` if it is missing."""
        return int(self[name]) / 1000 if name in self else None


def pack(keys: Sequence[bytes], arguments: Mapping[str, Argument]) -> Command:
    """Build one call of a script from its keys and named arguments, as `Script.run` takes it."""
    return (len(keys), *keys, _to_json(arguments).encode(errors="replace"))


class ScriptRunner:
    """Runs the buffer's Lua scripts in Redis, and supplies each endpoint's keys to them."""

    def __init__(self, link: Link, settings: Settings, key_prefix: str = "") -> None:
        self.link = link
        link.replicas = settings.replicas
        self.settings = settings
        self.keys = Keys(key_prefix + settings.prefix)
        self.keys_of = lru_cache(maxsize=4096)(self.keys.of_app)
        self.lock_ms = ms(settings.lock_timeout)

    def call(self, app_id: str, /, **arguments: Argument) -> Command:
        """Build a call of a script about one endpoint, to be run by `run_all` or `run_each`."""
        arguments["app_id"], arguments["lock_ms"] = app_id, self.lock_ms
        return pack(self.keys_of(app_id), arguments)

    def run(self, script: Script, app_id: str, /, **arguments: Argument) -> ScriptReply:
        """Run a script about one endpoint, and return its reply."""
        return self.run_all(script, [self.call(app_id, **arguments)])[0]

    def run_all(
        self, script: Script, calls: Sequence[Command], *, replicated: bool = False
    ) -> list[ScriptReply]:
        """Run a script once for each call, in one round trip. Raise if any call fails.

        With `replicated`, return only after the replicas have the writes.
        """
        replies = script.run(self.link, calls, replicated=replicated) if calls else []
        return list(map(ScriptReply, _raise_first_error(replies)))

    def run_each(
        self, script: Script, calls: Sequence[tuple[str, Command]], action: str
    ) -> list[tuple[str, ScriptReply]]:
        """Run a script for many endpoints, and return `(app id, reply)` for each success.

        `calls` holds `(app id, call)` pairs. A call that Redis answers with an error, as when an
        endpoint's keys are damaged, is logged as "Could not <action> endpoint ..." and left out, so
        that it holds up no other endpoint.
        """
        replies = script.run(self.link, [call for _, call in calls]) if calls else []
        succeeded = []
        for (app_id, _), flat in zip(calls, replies, strict=True):
            if isinstance(flat, Exception):
                logger.warning(
                    "Could not %s endpoint %r. %s", action, app_id, translate_error(flat)
                )
            else:
                succeeded.append((app_id, ScriptReply(flat)))
        return succeeded

    def run_commands(self, commands: Sequence[Command]) -> list[Any]:
        """Run plain Redis commands in one round trip, and return their replies.

        The commands must be safe to repeat, because they are sent again if the connection breaks.
        """
        return _raise_first_error(self.link.execute(commands, repeatable=True)) if commands else []


def _raise_first_error(replies: list[Any]) -> list[Any]:
    """Return the replies unchanged, unless one is an error from Redis, which is raised."""
    for reply in replies:
        if isinstance(reply, Exception):
            raise translate_error(reply)
    return replies
