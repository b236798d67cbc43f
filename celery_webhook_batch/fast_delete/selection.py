"""Validates a caller's criteria for tasks (ids, name, queues, predicate), and applies them."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from ..base.encoding import AppId as TaskId
from ..errors import FastDeleteError
from .message import QueuedTask

Predicate = Callable[[QueuedTask], object]

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
#: With more ids than this, searching for each id costs Redis more than sending every message.
_MAX_NEEDLES = 8
#: A header that only Celery's protocol 2 has. A message without it must always be parsed, since
#: protocol 1 hides the task's name in its encoded body.
_PROTOCOL_2_MARK = 'kwargsrepr"'


def _clean(value: object, what: str) -> str:
    """Return an id or a name as stripped text, or raise. `what` names the value in the error."""
    if isinstance(value, bool) or not isinstance(value, TaskId) or not str(value).strip():
        raise FastDeleteError(f"The {what} must be a non-empty string, not {value!r}.")
    return str(value).strip()


def _clean_list(value: object, what: str) -> list[str]:
    """Return one id or name, or an iterable of them, as a list of distinct, stripped texts."""
    many = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    items = list(value) if many else [value]  # type: ignore[call-overload]
    if not items:
        raise FastDeleteError(f"Give at least one {what}.")
    return list(dict.fromkeys(_clean(item, what) for item in items))


def _longest_match(pattern: str, text: str) -> str:
    """Return the longest match of `pattern` in `text`, or "" if there is none.

    Callers use it to get a part of an id or a name that no JSON encoder would escape.
    """
    return max(re.findall(pattern, text), key=len, default="")


@dataclass(frozen=True)
class Selection:
    """The criteria that a task must meet to be selected. A criterion of `None` allows any task."""

    ids: frozenset[str] | None
    name: str | None
    queues: list[str] | None
    where: Predicate | None
    #: The destination queue of a move, which is left out of the search.
    excluded_queue: str | None = None

    @classmethod
    def from_arguments(
        cls, ids: object, name: object, queue: object, where: Predicate | None
    ) -> "Selection":
        """Validate a caller's arguments and build a selection, or raise `FastDeleteError`."""
        if where is not None and not callable(where):
            raise FastDeleteError("where must be a function that takes a QueuedTask.")
        clean_ids = None
        if ids is not None:
            typed_ids = _clean_list(ids, "task id")
            clean_ids = frozenset(
                typed_ids + [task_id.lower() for task_id in typed_ids if _UUID.fullmatch(task_id)]
            )
        return cls(
            clean_ids,
            None if name is None else _clean(getattr(name, "name", name), "task name"),
            None if queue is None else _clean_list(queue, "queue name"),
            where,
        )

    @property
    def prefilter(self) -> tuple[str, ...]:
        """Return the substrings by which `scan.lua` filters messages inside Redis.

        The script returns a message that contains any item after the first. It also returns a
        message that lacks the first item, unless that item is "". The first item marks Celery's
        protocol 2, since protocol 1 hides a task's name in the encoded body. If there is only one
        item, the script returns every message.

        The filter may let through messages that do not match, but it never drops a match.
        """
        if self.ids is not None and len(self.ids) <= _MAX_NEEDLES:
            # Search for a part with no dash, since an id that was given as a UUID is stored without
            # dashes.
            return ("", *{_longest_match(r"[A-Za-z0-9]+", task_id) for task_id in self.ids})
        if self.name is not None:
            return (_PROTOCOL_2_MARK, _longest_match(r"[A-Za-z0-9_.-]+", self.name))
        return ("",)

    def excluding_queue(self, queue: object) -> "Selection":
        """Return a copy of the selection that does not search `queue`."""
        return replace(self, excluded_queue=_clean(queue, "name of the queue to move to"))

    def covers(self, queue: str) -> bool:
        """Return whether the queue is to be searched."""
        return queue != self.excluded_queue and (self.queues is None or queue in self.queues)

    def matches(self, task: QueuedTask) -> bool:
        return (
            (self.ids is None or task.id in self.ids)
            and (self.name is None or task.name == self.name)
            and (self.where is None or _call_predicate(self.where, task))
        )


def _call_predicate(where: Predicate, task: QueuedTask) -> bool:
    """Call the user's `where` function, and raise any error from it as a `FastDeleteError`."""
    try:
        return bool(where(task))
    except FastDeleteError:
        raise
    except Exception as error:
        raise FastDeleteError(f"where raised {error!r} for task {task.id}.") from error
