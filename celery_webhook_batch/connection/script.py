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
    """Return the text of a Lua file, with each `--@include NAME` line replaced by that file."""
    text = (resources.files(package) / "lua" / f"{name}.lua").read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda match: _source(package, match[1]), text)


class Script:
    """A Lua script, loaded from the file `lua/<name>.lua` of a package.

    A script is `repeatable` if running it twice does no harm. Only then is it sent again after a
    connection breaks.
    """

    def __init__(self, package: str, name: str, *, repeatable: bool = True) -> None:
        self._source = _source(package, name).encode()
        self._sha = hashlib.sha1(self._source, usedforsecurity=False).hexdigest().encode()
        self._repeatable = repeatable

    def run(self, link: Link, calls: Sequence[Command], *, replicated: bool = False) -> list[Any]:
        """Run the script once for each call, normally in one round trip, and return the replies.

        A call is a tuple of the number of keys, the keys, and the arguments. If Redis answers a
        call with an error, the exception is returned in place of that reply. With `replicated`,
        wait until the replicas have the writes.
        """
        if not self._repeatable:
            # The script gets only one try, so first replace a dead connection with a harmless
            # command.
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
                later_replies = self.run(link, [calls[n] for n in rest], replicated=replicated)
                for n, reply in zip(rest, later_replies, strict=True):
                    replies[n] = reply
        return replies
