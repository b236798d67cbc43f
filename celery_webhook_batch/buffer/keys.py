"""The names of all keys: `<prefix>:{<shard>}:<kind>:<app id>`.

The shard is the Cluster hash tag, so one script can touch an app and its shard's index.
The app id comes last, so no id can pass for another kind of key or another tag.

For each app:

    state       hash    backlog size, ticket, failures, pause
    events      list    waiting events, as entries: see `base/entries.py`
    batch       hash    the one claimed or retrying wave of batches
    lock        string  the debounce lock
    arrivals    list    when the waiting events came, to the second
    pace        string  whether the last attempt was quick or slow
    dead        list    dead letters
    log         list    recent attempts
    rate        string  when the rate limit allows the next request
    seen        zset    idempotency keys of the last day
    prepared    hash    the events of transactions that are about to commit, or are in doubt
    prepared-at zset    their names, by time
    rows        set     the rows of the event log that are in Redis, or in `settled`
    settled     list    what became of such rows, until the log has been told
    feeder      string  the token of the one worker that may feed from the log just now
    resends     set     the ids of the past batches that wait to be sent again
    refusals    set     the kinds of answer, or of a format's failure, that set single events aside

For each shard, with no app id:

    index       zset    its apps with work, by when recovery should look
    stats       hash    counters
    purged      set     tokens that are void: of purged claims, and of replayed transactions
    seen-index  zset    its apps with many idempotency keys, by when the last expires
    prepared-index  zset  its apps with prepared events, by when the first is in doubt
    receipt:*   string  proves that an append ran
    group:*     list    the apps that share one flush message

In shard 0 only, with a project's digest in place of an app id, and the first two also with none:

    recovered   string  when recovery last ran for beat
    stood-in    string  when it last ran for a worker that stood in
    lease       string  keeps other workers from standing in too
"""

import zlib

SHARDS = 256

#: In the order in which `_app.lua` takes them.
_KINDS = [
    *b"state events batch lock index arrivals pace".split(),
    *b"dead log stats purged rate seen seen-index".split(),
    *b"prepared prepared-at prepared-index rows settled feeder resends refusals".split(),
]
_PER_SHARD = (b"index", b"stats", b"purged", b"seen-index", b"prepared-index")
#: Each key costs time, so a plain append takes only the first ones.
APPEND_KEYS = slice(7)


def shard_of(app_id: str) -> int:
    return zlib.crc32(app_id.encode()) % SHARDS


class Keys:
    def __init__(self, prefix: str) -> None:
        self._stems = [b"%s:{%d}:" % (prefix.encode(), shard) for shard in range(SHARDS)]

    def heartbeat(self, project: str) -> list[bytes]:
        names = [b"recovered", b"stood-in"]
        own = [b"%s:%s" % (name, project.encode()) for name in (*names, b"lease")]
        return [self._stems[0] + name for name in (*names, *own)]

    def of_app(self, app_id: str) -> tuple[bytes, ...]:
        stem, tail = self._stems[shard_of(app_id)], b":" + app_id.encode()
        return tuple([stem + kind if kind in _PER_SHARD else stem + kind + tail for kind in _KINDS])

    def one(self, app_id: str, kind: bytes) -> bytes:
        return self.of_app(app_id)[_KINDS.index(kind)]

    def of_shards(self, kind: bytes) -> list[bytes]:
        return [stem + kind for stem in self._stems]

    def receipt(self, app_id: str, name: bytes) -> bytes:
        return self._stems[shard_of(app_id)] + b"receipt:" + name

    def group(self, name: str) -> bytes:
        return self._stems[shard_of(name)] + b"group:" + name.encode()
