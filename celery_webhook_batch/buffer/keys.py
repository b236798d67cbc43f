"""Names and describes all of the buffer's Redis keys: `<prefix>:{<shard>}:<kind>:<app id>`.

The shard is the Cluster hash tag, so that one script can touch both an endpoint's keys and its
shard's index. The app id comes last, so that no id can pass for another kind of key or another tag.

Keys of each endpoint, which last until the endpoint no longer needs them:

    state       hash    The backlog's size, the scheduled flush, failures and any pause. See
                        `lua/_state.lua`.
    events      list    The waiting events, oldest first, as entries. See `base/entries.py`.
    batch       hash    The wave: the batches that are claimed together, or that wait for a retry.
                        See `lua/_wave.lua`.
    lock        string  The debounce lock. It lasts until `lock_timeout` after the flush is due.
                        That time doubles whenever the flush is scheduled again, up to ten minutes.
    arrivals    list    `<position> <time>` for at most one waiting event a second, from which the
                        age of the oldest event is worked out.
    dead        list    The dead letters. Each is a line of JSON (id, time, form, count, bytes,
                        oldest, died, error and perhaps body), followed by one line for each event.
    rate        string  The time at which the rate limit allows the next request.
    prepared    hash    A record for each append of a transaction that is committing: a line with
                        its idempotency key as JSON, followed by one line for each entry. The field
                        `#` counts the events in doubt. The field `#<name>` counts the events that
                        are left in a record after an erasure.
    prepared-at zset    The names of the prepared records, `<transaction>.<position>.<events>`. The
                        score is when the record falls into doubt, minus 2**50 once it has.
    rows        set     The event log's deliveries that are in Redis, either as events or as results
                        in `settled`. Each is `<event id>.<generation>`.
    settled     list    Delivery results that have not been written back to the database. Each item
                        is `delivered` or `set_aside`, followed by the deliveries with that result.
    feeder      string  The token of the one worker that may now copy deliveries from the event log.
    resends     set     The ids of the past batches that wait to be sent again.

Keys of each endpoint, which last for up to a week:

    failed-test string  A note that the last test event failed. See `failed_tests.py`.
    log         list    The last 100 attempts, newest first: `<time> <duration> [id, events, status,
                        error, excerpt]`. A final `true` in the brackets means that the status was
                        one of the endpoint's `success_statuses`.
    pace        string  `slow` if the last attempt took half a second or more, and else `quick`.
    refusals    set     The kinds of failure for which single events were set aside, such as
                        `invalid` (400 or 422), `crash` (500) or `render <reason>`.
    erasures    set     A mark for each erasure of events without ids that has begun, and has not
                        reached Redis. While there is a mark, a flush asks the database before it
                        sends.
    seen        zset    Digests of the last day's idempotency keys, scored by their expiry. If there
                        are 1,000 or more, the recovery sweep unlinks the set once all have expired.

Keys of each shard, which have no app id:

    index       zset    The shard's endpoints that have work, scored by when the recovery sweep
                        should check them. The score is inf if an endpoint is paused, is parked or
                        has only dead letters.
    stats       hash    The counters for metrics. They last for 30 days after their last use.
    answers     zset    Digests of the hosts that have given an HTTP answer, scored by when they
                        last did. A digest is removed after a day.
    purged      set     The tokens of claims that a purge ended, and the names of prepared records
                        that were erased, or were confirmed while in doubt. It lasts for a week.
    seen-index  zset    The endpoints with many idempotency keys, scored by when the last expires.
    prepared-index  zset  The endpoints with prepared events, scored by when the first record falls
                        into doubt.
    receipt:*   string  Proof that an append ran, so that a second copy of it stores nothing. It
                        lasts for 2 minutes, or for 6 hours if it is a transaction's.
    group:*     list    A Celery queue's due list, of the scheduled flushes that wait for a worker.
                        It lasts for a day. `due_lists.py` describes its members.
    group-lease:*  string  Who takes from that list just now. It lasts for about a second.
    group-optional:*  string  How many flush messages were published in the last second only to
                        spread the work.

Keys in shard 0 only. In place of an app id, they end in a digest of the deployment's broker and
queue. The first two also exist without that ending, and then cover all deployments.

    recovered   string  When Celery beat last had the recovery sweep run. It lasts for 30 days.
    stood-in    string  When a worker last ran the sweep because beat did not.
    lease       string  Keeps other workers from running the sweep too, for a `recovery_interval`.

Keys in shard 0 only, which have no ending:

    database-tokens  set  The tokens of the databases that may send. It lasts for good.
    timeline    list    A sample of the backlog and the counters for about each minute of the last
                        day, newest first. See `timeline.py`.
    timeline-lease  string  Keeps other workers from adding a sample too.
"""

import zlib
from collections.abc import Iterable

SHARDS = 256

#: The kinds of key, in the order in which `_state.lua` unpacks KEYS.
_KINDS = [
    *b"state events batch lock index arrivals pace".split(),
    *b"dead log stats purged rate seen seen-index".split(),
    *b"prepared prepared-at prepared-index rows settled feeder resends refusals erasures".split(),
    b"answers",
]
_PER_SHARD = (b"index", b"stats", b"purged", b"seen-index", b"prepared-index", b"answers")
#: Each key passed to a script costs time, so a plain append for an endpoint in the settings
#: passes only the first seven.
APPEND_KEYS = slice(7)
#: The keys that `status.lua` takes for each endpoint.
STATUS_KINDS = b"state events batch dead log rate prepared prepared-at rows refusals".split()


def shard_of(app_id: str) -> int:
    return zlib.crc32(app_id.encode()) % SHARDS


class Keys:
    """Builds the names of the Redis keys that start with one prefix."""

    def __init__(self, prefix: str) -> None:
        self._stems = [b"%s:{%d}:" % (prefix.encode(), shard) for shard in range(SHARDS)]

    def heartbeat(self, project: str) -> list[bytes]:
        """Return the keys that record when the recovery sweep ran, in `heartbeat.lua`'s order.

        The first two are shared by all deployments with this prefix. The other three belong to the
        deployment that `project` identifies.
        """
        names = [b"recovered", b"stood-in"]
        project_names = [b"%s:%s" % (name, project.encode()) for name in (*names, b"lease")]
        return [self._stems[0] + name for name in (*names, *project_names)]

    def of_app(self, app_id: str) -> tuple[bytes, ...]:
        """Return the endpoint's Redis keys, in the order in which Lua scripts expect `KEYS`."""
        stem, suffix = self._stems[shard_of(app_id)], b":" + app_id.encode()
        return tuple(
            [stem + kind if kind in _PER_SHARD else stem + kind + suffix for kind in _KINDS]
        )

    def for_status(self, shard: int, app_ids: Iterable[str]) -> list[bytes]:
        """Return the keys that `status.lua` takes for these endpoints, which are all in `shard`."""
        stems = [self._stems[shard] + kind + b":" for kind in STATUS_KINDS]
        return [stem + suffix for suffix in map(str.encode, app_ids) for stem in stems]

    def of_kind(self, app_id: str, kind: bytes) -> bytes:
        """Return one of the endpoint's Redis keys, chosen by a kind such as `b"state"`."""
        return self.of_app(app_id)[_KINDS.index(kind)]

    def of_shards(self, kind: bytes) -> list[bytes]:
        """Return the Redis key of one kind, such as `b"index"`, for each of the 256 shards."""
        return [stem + kind for stem in self._stems]

    def receipt(self, app_id: str, name: bytes) -> bytes:
        """Return the Redis key of a receipt.

        A receipt records that a command stored its events, so that a repeat of the command stores
        nothing.
        """
        return self._stems[shard_of(app_id)] + b"receipt:" + name

    def single(self, kind: bytes) -> bytes:
        """Return the name of a Redis key that belongs to no endpoint and exists in only one shard.

        `kind` says which key, such as `b"timeline"`.
        """
        return self._stems[0] + kind

    def due_list(self, name: str) -> list[bytes]:
        """Return the three Redis keys of a due list, which holds flushes that wait for a worker.

        The first key holds the list, and the second the lease of a worker that takes from the list.
        The third counts the extra Celery messages that were published lately to wake further
        workers, which then help with the list.
        """
        stem, kinds = self._stems[shard_of(name)], (b"group", b"group-lease", b"group-optional")
        return [b"%s%s:%s" % (stem, kind, name.encode()) for kind in kinds]
