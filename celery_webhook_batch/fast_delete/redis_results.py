"""Marks many tasks as revoked in Celery's Redis result backend, in one round trip.

Celery itself makes two calls for each task. This is the only module that uses the backend's private
`_get_result_meta`.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from celery import states
from celery.app.task import Context

from .message import QueuedTask

#: A placeholder for the task's id in a result that is encoded once for many tasks.
_ID = "\x01id\x01"
_PLAIN_ID = re.compile(r"[\w-]+", re.ASCII)
#: A Lua script that stores and publishes a result under each of KEYS that does not exist yet. ARGV
#: holds the expiry in seconds (0 for none), the result's text before the task id, its text after
#: the id, and then each task's id. It returns the indexes, from 0, of the keys that existed.
_STORE = """
local taken, expiry = {}, ARGV[1] ~= '0' and {'EX', ARGV[1]} or {}
for i, key in ipairs(KEYS) do
  local result = ARGV[2] .. ARGV[3 + i] .. ARGV[3]
  if redis.call('SET', key, result, 'NX', unpack(expiry)) then
    redis.call('PUBLISH', key, result)
  else
    taken[#taken + 1] = i - 1
  end
end
return taken
"""


def revoke(backend: Any, tasks: Sequence[QueuedTask], error: Exception) -> list[QueuedTask]:
    """Store a REVOKED result for the tasks, and return the tasks that were skipped.

    The caller must mark the skipped tasks through Celery. A task is skipped if it already has a
    result, if its id has unusual characters, or if the backend's serializer is not JSON.
    """
    groups, skipped, is_json = defaultdict(list), [], backend.serializer == "json"
    for task in tasks:
        if is_json and _PLAIN_ID.fullmatch(task.id):
            groups[task.name, task.header("group"), task.header("parent_id")].append(task)
        else:
            skipped.append(task)
    prefix, result = (
        backend.get_key_for_task("x")[:-1],
        backend.encode_result(error, states.REVOKED),
    )
    pipeline = backend.client.pipeline(transaction=False)
    for (name, group, parent_id), members in groups.items():
        request = Context(task=name, group=group, parent_id=parent_id)
        meta = backend._get_result_meta(result, states.REVOKED, None, request)
        before, _, after = backend.encode({**meta, "task_id": _ID}).rpartition(
            json.dumps(_ID)[1:-1]
        )
        ids = [task.id.encode() for task in members]
        keys = [prefix + task_id for task_id in ids]
        pipeline.eval(_STORE, len(keys), *keys, int(backend.expires or 0), before, after, *ids)
    for members, existing in zip(groups.values(), pipeline.execute(), strict=True):
        skipped += [members[position] for position in existing]
    return skipped
