"""Marks many tasks in Celery's Redis backend with one call, where Celery makes two for each.

This module alone uses the backend's private `_get_result_meta`.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from celery import states
from celery.app.task import Context

from .message import QueuedTask

#: Stands for the task's id in a result that many share.
_ID = "\x01id\x01"
_PLAIN_ID = re.compile(r"[\w-]+", re.ASCII)
#: ARGV: the expiry, the result up to its id and after it, and each task's id.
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
    """Returns those that it leaves to Celery, such as the ones that have a result already."""
    alike, rest, is_json = defaultdict(list), [], backend.serializer == "json"
    for task in tasks:
        if is_json and _PLAIN_ID.fullmatch(task.id):
            alike[task.name, task.header("group"), task.header("parent_id")].append(task)
        else:
            rest.append(task)
    prefix, result = (
        backend.get_key_for_task("x")[:-1],
        backend.encode_result(error, states.REVOKED),
    )
    pipeline = backend.client.pipeline(transaction=False)
    for (name, group, parent_id), its in alike.items():
        request = Context(task=name, group=group, parent_id=parent_id)
        meta = backend._get_result_meta(result, states.REVOKED, None, request)
        before, _, after = backend.encode({**meta, "task_id": _ID}).rpartition(
            json.dumps(_ID)[1:-1]
        )
        ids = [task.id.encode() for task in its]
        keys = [prefix + one for one in ids]
        pipeline.eval(_STORE, len(keys), *keys, int(backend.expires or 0), before, after, *ids)
    for its, taken in zip(alike.values(), pipeline.execute(), strict=True):
        rest += [its[position] for position in taken]
    return rest
