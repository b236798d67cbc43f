"""Which tasks a caller means."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from ..base.encoding import AppId as TaskId
from ..errors import FastDeleteError
from .message import QueuedTask

Predicate = Callable[[QueuedTask], object]

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
#: Beyond this, searching for each id costs Redis more than sending every message.
_MAX_NEEDLES = 8
#: Protocol 1 lacks this header, and hides the task's name in its encoded body.
_PROTOCOL_2_MARK = 'kwargsrepr"'


def _clean(value: object, what: str) -> str:
    if isinstance(value, bool) or not isinstance(value, TaskId) or not str(value).strip():
        raise FastDeleteError(f"The {what} must be a non-empty string, not {value!r}.")
    return str(value).strip()


def _several(value: object, what: str) -> list[str]:
    many = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    items = list(value) if many else [value]  # type: ignore[call-overload]
    if not items:
        raise FastDeleteError(f"Give at least one {what}.")
    return list(dict.fromkeys(_clean(item, what) for item in items))


def _longest(pattern: str, text: str) -> str:
    """A part of `text` that any JSON encoder writes as it is."""
    return max(re.findall(pattern, text), key=len, default="")


@dataclass(frozen=True)
class Selection:
    ids: frozenset[str] | None
    name: str | None
    queues: list[str] | None
    where: Predicate | None
    #: The queue that a move fills.
    spared_queue: str | None = None

    @classmethod
    def of(cls, ids: object, name: object, queue: object, where: Predicate | None) -> "Selection":
        if where is not None and not callable(where):
            raise FastDeleteError("where must be a function that takes a QueuedTask.")
        clean_ids = None
        if ids is not None:
            given = _several(ids, "task id")
            clean_ids = frozenset(given + [one.lower() for one in given if _UUID.fullmatch(one)])
        return cls(
            clean_ids,
            None if name is None else _clean(getattr(name, "name", name), "task name"),
            None if queue is None else _several(queue, "queue name"),
            where,
        )

    @property
    def prefilter(self) -> tuple[str, ...]:
        """A header's name and texts for `scan.lua`. They may find too much, never too little."""
        if self.ids is not None and len(self.ids) <= _MAX_NEEDLES:
            # Without dashes, which an id stored as a UUID lacks.
            return ("", *{_longest(r"[A-Za-z0-9]+", one) for one in self.ids})
        if self.name is not None:
            return (_PROTOCOL_2_MARK, _longest(r"[A-Za-z0-9_.-]+", self.name))
        return ("",)

    def sparing(self, queue: object) -> "Selection":
        return replace(self, spared_queue=_clean(queue, "name of the queue to move to"))

    def covers(self, queue: str) -> bool:
        return queue != self.spared_queue and (self.queues is None or queue in self.queues)

    def matches(self, task: QueuedTask) -> bool:
        return (
            (self.ids is None or task.id in self.ids)
            and (self.name is None or task.name == self.name)
            and (self.where is None or _ask(self.where, task))
        )


def _ask(where: Predicate, task: QueuedTask) -> bool:
    try:
        return bool(where(task))
    except FastDeleteError:
        raise
    except Exception as error:
        raise FastDeleteError(f"where raised {error!r} for task {task.id}.") from error
