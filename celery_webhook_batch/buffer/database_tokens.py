"""Keeps the tokens by which Redis recognises its database. `hub/adoption.py` explains their use."""

from .scripts import ScriptRunner


class DatabaseTokens:
    """The set, in Redis, of the tokens of the databases that may send through this Redis.

    A token is a random string that a database stores too. A database whose token is missing from
    the set may be a copy, such as one in staging.

    Each key prefix has one set. It can hold several tokens, since projects may share a prefix, and
    a restored backup may have an older token.
    """

    def __init__(self, scripts: ScriptRunner) -> None:
        self._scripts, self._key = scripts, scripts.keys.single(b"database-tokens")

    def has(self, token: str) -> bool:
        return bool(self._scripts.run_commands([("SISMEMBER", self._key, token)])[0])

    def add(self, token: str) -> None:
        if not self.has(token):  # A full Redis would refuse even a write that changes nothing.
            self._scripts.run_commands([("SADD", self._key, token)])
