"""Keeps the tokens by which Redis recognises its database. `hub/adoption.py` explains their use."""

from .scripts import ScriptRunner


class DatabaseTokens:
    """The set of tokens of the databases that have sent through this Redis and key prefix.

    There can be several, since projects may share a prefix, and a backup may have an older token.
    """

    def __init__(self, scripts: ScriptRunner) -> None:
        self._scripts, self._key = scripts, scripts.keys.single(b"database-tokens")

    def has(self, token: str) -> bool:
        return bool(self._scripts.run_commands([("SISMEMBER", self._key, token)])[0])

    def add(self, token: str) -> None:
        if not self.has(token):  # A full Redis would refuse even a write that changes nothing.
            self._scripts.run_commands([("SADD", self._key, token)])
