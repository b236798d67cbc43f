"""Marks many tasks in Celery's Redis backend with one call, where Celery makes two for each.

This module alone uses the backend's private `_get_result_meta`.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from celery import states
from celery.app.task import Context

from .message import QueuedTask

_STORE = """
local taken = {}
for i, key in ipairs(KEYS) do
  local expiry = ARGV[1] ~= '0' and {'EX', ARGV[1]} or {}
  if redis.call('SET', key, ARGV[i + 1], 'NX', unpack(expiry)) then
    redis.call('PUBLISH', key, ARGV[i + 1])
  else
    taken[#taken + 1] = i - 1
  end
end
return taken
"""


def revoke(backend: Any, tasks: Sequence[QueuedTask], error: Exception) -> list[QueuedTask]:
    """Returns those that have a result already, which is left as it is."""

    @cache
    def meta(name: str | None, group: str | None, parent_id: str | None) -> Any:
        request = Context(task=name, group=group, parent_id=parent_id)
        result = backend.encode_result(error, states.REVOKED)
        return backend._get_result_meta(result, states.REVOKED, None, request)

    if not tasks:
        return []
    keys, values = [backend.get_key_for_task(task.id) for task in tasks], []
    for task in tasks:
        options = task.options
        shared = meta(task.name, options.get("group"), options.get("parent_id"))
        values.append(backend.encode({**shared, "task_id": task.id}))
    taken = backend.client.eval(_STORE, len(keys), *keys, int(backend.expires or 0), *values)
    return [tasks[position] for position in taken]
