"""Marks deleted tasks as revoked in Celery's result backend, so that nobody waits for them."""

import logging
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

from celery import Celery, states
from celery.app.task import Context
from celery.backends.base import DisabledBackend
from celery.backends.redis import RedisBackend, SentinelBackend
from celery.exceptions import TaskRevokedError

from ..errors import FastDeleteError
from . import redis_results
from .message import QueuedTask

logger = logging.getLogger(__name__)

_REASON = "deleted from its queue"


def _signatures(value: Any, in_header: bool = False) -> Iterator[tuple[Mapping[str, Any], bool]]:
    """Yield the options of every task in a serialized Celery canvas, however deeply nested.

    Each item is a pair: the task's options, and whether the task is in the header of a chord.
    """
    if isinstance(value, list | tuple):
        for item in value:
            yield from _signatures(item, in_header)
    elif isinstance(value, Mapping):
        kind, parts = value.get("subtask_type"), value.get("kwargs") or {}
        options = value.get("options") or {}
        if kind == "chord":
            yield from _signatures(parts.get("header"), in_header=True)
            yield from _signatures(parts.get("body"), in_header)
        elif kind in ("group", "chain"):
            yield from _signatures(parts.get("tasks"), in_header)
        else:
            yield options, in_header
        yield from _signatures([options.get("link"), options.get("chain")], in_header)


def _without_errbacks(value: Any) -> Any:
    """Return a copy of a serialized Celery canvas without its error callbacks.

    They are the application's code, which must not run in the process that deletes tasks.
    """
    if isinstance(value, Mapping):
        return {key: _without_errbacks(item) for key, item in value.items() if key != "link_error"}
    return list(map(_without_errbacks, value)) if isinstance(value, list | tuple) else value


def _cancelled_steps(
    steps: Iterable[tuple[Mapping[str, Any], bool]],
) -> Iterator[tuple[Context, bool]]:
    """Yield the tasks of a Celery canvas that will never run because an earlier task was deleted.

    Each item of `steps` is a pair: such a task's options, and whether the task is in a chord's
    header. If a step would have triggered a chord's body, the tasks that depend on that body are
    yielded too.

    Each yielded item is a pair: the task's Celery request, and whether Celery stores its result.
    """
    for step, in_header in steps:
        chord = None if in_header else step.get("chord")
        if step.get("task_id"):
            request = _build_request(step["task_id"], step, chord, step.get("reply_to"))
            yield request, not step.get("ignore_result")
        yield from _steps_after_chord(chord)


def _steps_after_chord(body: Any) -> Iterator[tuple[Context, bool]]:
    """Yield the tasks that will never run because they depend on the body of a failed chord.

    Celery marks the body as failed. It does not always mark the tasks that follow the body, or an
    outer chord that contains the failed chord. Each item is a pair: the task's Celery request, and
    whether Celery stores a result for the task.
    """
    steps = list(_signatures(body))
    return _cancelled_steps(steps if steps and steps[0][0].get("chord") else steps[1:])


def _build_request(
    task_id: str, options: Mapping[str, Any], chord: Any, reply_to: object
) -> Context:
    """Build the task request that Celery's result backend needs to mark a task as failed."""
    return Context(
        id=task_id,
        correlation_id=task_id,
        reply_to=reply_to,
        task=options.get("task"),
        parent_id=options.get("parent_id"),
        group=options.get("group") or options.get("group_id"),
        group_index=options.get("group_index"),
        chord=_without_errbacks(chord),
    )


class ResultMarker:
    """Marks deleted tasks, and the tasks that depend on them, as REVOKED in the result backend."""

    def __init__(self, celery_app: Celery, parse: Callable[[bytes], QueuedTask | None]) -> None:
        self._celery_app, self._parse = celery_app, parse
        self._backend = celery_app.backend
        self._enabled = not isinstance(self._backend, DisabledBackend)
        self._postponed: IO[bytes] | None = None
        #: The ids of the dependent tasks that were marked last. All parts of a chord have the same
        #: dependents, which need marking only once.
        self._recent: deque[str] = deque(maxlen=100)

    def mark(self, tasks: Sequence[QueuedTask]) -> None:
        """Mark the tasks, and the tasks that depend on them, as REVOKED in the result backend.

        After the backend's first failure, the remaining tasks are written to a temporary file, and
        `finish` tries them again. A later try can succeed if the backend shares the broker's Redis
        and that Redis was out of memory, because deleting tasks frees memory.
        """
        if not self._enabled:
            return
        if self._postponed is None and type(self._backend) in (RedisBackend, SentinelBackend):
            tasks = self._mark_in_bulk(tasks)
        for task in tasks:
            if self._postponed is not None or not self._try_to_mark(task):
                self._postponed = self._postponed or tempfile.TemporaryFile()  # noqa: SIM115
                self._postponed.write(task.raw.replace(b"\n", b" ") + b"\n")

    def _mark_in_bulk(self, tasks: Sequence[QueuedTask]) -> list[QueuedTask]:
        """Mark in one round trip the tasks that have no chain, chord or callback.

        Return the tasks that must still be marked one by one, such as the parts of a canvas and
        tasks that already have a result.
        """
        standalone, rest = [], []
        for task in tasks:
            if not task.is_plainly_alone and any(self._canvas(task).values()):
                rest.append(task)
            elif self._keeps_result(task):
                standalone.append(task)
        try:
            return rest + redis_results.revoke(self._backend, standalone, TaskRevokedError(_REASON))
        except Exception:  # Celery's own way is tried next, and reports the failure.
            return rest + standalone

    def finish(self) -> int:
        """Try again to store the REVOKED results that the result backend failed to store earlier.

        Return how many deleted tasks still have no REVOKED result.
        """
        if self._postponed is None:
            return 0
        unmarked = failures_in_a_row = 0
        with self._postponed as lines:
            lines.seek(0)
            for line in lines:
                task = self._parse(line) if failures_in_a_row < 3 else None
                marked = task is not None and self._try_to_mark(task)
                unmarked += not marked
                failures_in_a_row = 0 if marked else failures_in_a_row + 1
        self._postponed = None
        return unmarked

    def unmark(self, task: QueuedTask) -> None:
        """Delete the REVOKED results of a task that is being restored, and of its dependent tasks.

        Nothing is deleted if any of these tasks is part of a chord. The chord has already counted
        the REVOKED result, and would wait for ever if that result disappeared.
        """
        affected = (
            [request for request, _ in self._affected_requests(task)] if self._enabled else []
        )
        if any(request.chord for request in affected):
            return
        try:
            for request in affected:
                if self._backend.get_task_meta(request.id, cache=False)["status"] == states.REVOKED:
                    self._backend.forget(request.id)
        except NotImplementedError:
            pass  # The rpc:// backend cannot forget a result.
        except Exception as error:
            raise FastDeleteError(f"The result backend failed: {error!r}.") from None

    def _try_to_mark(self, task: QueuedTask) -> bool:
        """Mark one task and its dependents as revoked. Return `False` if the backend failed."""
        try:
            for request, keeps_result in list(self._affected_requests(task)):
                if (keeps_result or request.chord) and request.id not in self._recent:
                    self._backend.mark_as_failure(
                        request.id,
                        TaskRevokedError(_REASON),
                        request=request,
                        call_errbacks=False,
                        state=states.REVOKED,
                    )
                    if request.id != task.id:
                        self._recent.append(request.id)
        except Exception as error:
            logger.warning("Could not mark task %r as revoked: %r", task.id, error)
            return False
        return True

    def _affected_requests(self, task: QueuedTask) -> Iterator[tuple[Context, bool]]:
        """Yield a deleted task, and then each task that depends on it and so will never run.

        Each item is a pair: the task's Celery request, and whether Celery stores its result.
        """
        canvas = self._canvas(task)
        chord = canvas.get("chord")
        yield _build_request(task.id, task.options, chord, task.reply_to), self._keeps_result(task)
        yield from _cancelled_steps(_signatures([canvas.get("chain"), canvas.get("callbacks")]))
        yield from _steps_after_chord(chord)

    @staticmethod
    def _canvas(task: QueuedTask) -> dict[str, Any]:
        try:
            canvas = task.canvas
        except FastDeleteError:  # With a body that may not be read, mark the task alone.
            return {}
        return {name: canvas.get(name) for name in ("chain", "callbacks", "chord")}

    def _keeps_result(self, task: QueuedTask) -> bool:
        """Return whether Celery would store the task's result, going by `ignore_result`."""
        ignored = task.header("ignore_result")
        if ignored is None:
            known = self._celery_app.tasks.get(task.name)
            ignored = known.ignore_result if known else self._celery_app.conf.task_ignore_result
        return not ignored
