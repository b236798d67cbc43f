"""The names of all keys: `<prefix>:{<shard>}:<kind>:<app id>`.

The shard is the Cluster hash tag, so one script can touch an app and its shard's index.
The app id comes last, so no id can pass for another kind of key or another tag.

For each app, until it has no more use for them:

    state       hash    backlog size, ticket, failures, pause: see `lua/_state.lua`
    events      list    waiting events, oldest first, as entries: see `base/entries.py`
    batch       hash    the one claimed or retrying wave of batches: see `lua/_wave.lua`
    lock        string  the debounce lock, until `lock_timeout` after the flush is due; that
                        doubles, to ten minutes
    arrivals    list    `<position> <time>` of waiting events, at most one a second
    dead        list    dead letters: a line of JSON (id, time, form, count, bytes, oldest, died,
                        error, perhaps body), and then the events, one to a line
    rate        string  when the rate limit allows the next request
    prepared    hash    for each append of a committing transaction: its idempotency key as JSON,
                        and then its entries, one to a line. `#` counts the events in doubt,
                        and `#<name>` those that an erasure has left in a record.
    prepared-at zset    their names, `<transaction>.<position>.<events>`, by when they fall in
                        doubt; less 2**50 once they have
    rows        set     the rows of the event log that are in Redis or in `settled`, each as
                        `<event id>.<generation>`
    settled     list    a fate, delivered or set_aside, and its rows, until the log has been told
    feeder      string  the token of the one worker that may feed from the log just now
    resends     set     the ids of the past batches that wait to be sent again

For each app, for up to a week:

    log         list    the last 100 attempts, newest first: `<time> <duration> [id, events, status,
                        error, excerpt]`, with a final true if one of `success_statuses` delivered
    pace        string  quick, or slow if the last attempt took half a second
    refusals    set     what has set single events aside: invalid (400, 422), crash (500), or render
                        and a reason
    erasures    set     a mark for each erasure of events with no id that has begun, until it has
                        reached Redis. Until then a flush asks the database before it sends.
    seen        zset    digests of the last day's idempotency keys, by expiry. With 1,000 or more,
                        recovery unlinks it.

For each shard, with no app id:

    index       zset    its apps with work, by when recovery should look; inf if an app is paused,
                        is parked or has only dead letters
    stats       hash    counters, for 30 days after the last use
    purged      set     for a week: the tokens of purged claims, and the names of prepared events
                        that were erased, or were confirmed while in doubt
    seen-index  zset    its apps with many idempotency keys, by when the last expires
    prepared-index  zset  its apps with prepared events, by when the first is in doubt
    receipt:*   string  proves that an append ran, for 2 minutes; a transaction's for 6 hours
    group:*     list    `<ticket> <app id>` of the apps that share one flush message, for a day

In shard 0 only, with a digest of a project's broker and queue in place of an app id, and the first
two also with none:

    recovered   string  when recovery last ran for beat, for 30 days
    stood-in    string  when it last ran for a worker that stood in
    lease       string  keeps other workers from standing in too, for a `recovery_interval`
"""

import zlib

SHARDS = 256

#: In the order in which `_app.lua` takes them.
_KINDS = [
    *b"state events batch lock index arrivals pace".split(),
    *b"dead log stats purged rate seen seen-index".split(),
    *b"prepared prepared-at prepared-index rows settled feeder resends refusals erasures".split(),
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
