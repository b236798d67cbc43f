"""Loads Lua scripts from the package and runs them."""

import hashlib
import re
from collections.abc import Sequence
from importlib import resources
from typing import Any

from redis import exceptions

from .link import Command, Link

_INCLUDE = re.compile(r"^--@include (\w+)$", re.MULTILINE)


def _source(package: str, name: str) -> str:
    text = (resources.files(package) / "lua" / f"{name}.lua").read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda match: _source(package, match[1]), text)


class Script:
    """`lua/<name>.lua` of a package. It is `repeatable` if a second run does no harm."""

    def __init__(self, package: str, name: str, *, repeatable: bool = True) -> None:
        self._source = _source(package, name).encode()
        self._sha = hashlib.sha1(self._source, usedforsecurity=False).hexdigest().encode()
        self._repeatable = repeatable

    def run(self, link: Link, calls: Sequence[Command], *, replicated: bool = False) -> list[Any]:
        """Run each call (key count, keys, arguments) in one round trip; errors come as replies."""
        if not self._repeatable:
            # It gets one try, so find a live connection first.
            link.execute([("EXISTS", calls[0][1])], repeatable=True)
        by_sha = [("EVALSHA", self._sha, *call) for call in calls]
        replies = link.execute(by_sha, repeatable=self._repeatable, replicated=replicated)
        if exceptions.NoScriptError in map(type, replies):
            # EVAL caches the script on the server that has the keys, so send the source once.
            first, *rest = (
                n for n, reply in enumerate(replies) if type(reply) is exceptions.NoScriptError
            )
            by_source = ("EVAL", self._source, *calls[first])
            [replies[first]] = link.execute(
                [by_source], repeatable=self._repeatable, replicated=replicated
            )
            if rest:
                again = self.run(link, [calls[n] for n in rest], replicated=replicated)
                for n, reply in zip(rest, again, strict=True):
                    replies[n] = reply
        return replies
