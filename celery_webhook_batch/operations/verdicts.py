"""Decides whether the sending side is at fault, for `doctor`, `status`, metrics and the console.

The result is called the verdict. It says "It is us" if something on the sender's side keeps events
from being sent. If nearly all hosts have stopped answering at once, the sender is probably at fault
too. An endpoint that is down, slow or paused never counts as the sender's fault.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from ..base.text import format_duration, name_list, plural
from ..buffer.inspection import AppStatus
from ..config.settings import Settings
from ..delivery.hub_protocol import HOW_TO_ADOPT
from ..errors import BufferUnavailable, DatabaseUnavailable
from ..runtime.core import Runtime

Answer = Literal["not_us", "probably_us", "us"]
Cause = Literal["redis", "database", "copy", "no_worker", "sender_error", "delay", "no_answers"]
ANSWERS: tuple[Answer, ...] = get_args(Answer)
CAUSES: tuple[Cause, ...] = get_args(Cause)

_HEADLINES = {
    "not_us": "It is not us: no fault shows on the sending side.",
    "probably_us": "It is probably us.",
    "us": "It is us.",
}
#: It is probably us if, within this many seconds, more than this share of the hosts that were tried
#: gave no HTTP answer, and those hosts belong to at least this many tenants.
_SILENCE_SECONDS, _SILENT_SHARE, _SILENT_TENANTS = 300, 0.8, 10
#: If Celery beat stops, a worker stands in after up to six times `recovery_interval`.
_INTERVALS_WITHOUT_SWEEP = 7
_MOST_ERRORS_NAMED = 5


@dataclass(frozen=True)
class Fault:
    """Something on the sending side that keeps events from being delivered, and how to fix it."""

    cause: Cause
    message: str
    fix: str


@dataclass(frozen=True)
class Verdict:
    """Says whether the sending side is at fault. An empty `faults` means that it is not."""

    faults: Sequence[Fault] = ()

    @property
    def answer(self) -> Answer:
        causes = {fault.cause for fault in self.faults}
        return "us" if causes - {"no_answers"} else "probably_us" if causes else "not_us"

    @property
    def headline(self) -> str:
        """The sentence that says whether the sending side is at fault, such as "It is us."."""
        return _HEADLINES[self.answer]


def of_outage(error: BufferUnavailable | DatabaseUnavailable) -> Verdict:
    """Return the verdict for when Redis or the database has just failed with this error."""
    if isinstance(error, BufferUnavailable):
        fix = "Start Redis, or correct broker_url or webhook_batch_redis_url."
        return Verdict([Fault("redis", str(error), fix)])
    return Verdict([Fault("database", str(error), "Start the database, or run its migrations.")])


def judge(runtime: Runtime, statuses: Sequence[AppStatus]) -> Verdict:
    """Return the verdict, given the status of every endpoint that has events or a problem.

    Raises `BufferUnavailable` or `DatabaseUnavailable`.
    """
    copy_faults = []
    if runtime.hub and (reason := runtime.hub.why_held()):
        copy_faults = [Fault("copy", reason.removesuffix(HOW_TO_ADOPT).strip(), HOW_TO_ADOPT)]
        # Only the endpoints in the settings can have another fault.
        statuses = [status for status in statuses if status.tenant is None]
    faults = [
        *copy_faults,
        *_missing_worker(runtime),
        *_sender_errors(statuses),
        *_delay(runtime.settings, statuses),
        *_silence(runtime, statuses),
    ]
    return Verdict(faults)


def has_stopped(sweep_age: float | None, settings: Settings) -> bool:
    """Return whether the recovery sweep has stopped running.

    `sweep_age` is the number of seconds since its last run, or `None` if no run is known.
    """
    return sweep_age is None or sweep_age > _INTERVALS_WITHOUT_SWEEP * settings.recovery_interval


def longest_normal_delay(settings: Settings) -> float:
    """Return the longest time, in seconds, that a due event waits while the sender is healthy.

    That is the time that the recovery sweep may need to replace a lost Celery flush message.
    """
    return settings.lock_timeout + 3 * settings.recovery_interval


def _missing_worker(runtime: Runtime) -> Iterator[Fault]:
    age = runtime.schedule.heartbeat().age
    if has_stopped(age, runtime.settings) and not runtime.celery_app.conf.task_always_eager:
        when = "yet" if age is None else f"for {format_duration(age)}"
        message = f"No worker has run the periodic `recover` task {when}."
        fix = "Start a Celery worker, and `celery beat`."
        if age is None:
            wait = format_duration(runtime.settings.recovery_interval)
            fix += f" If you have just done so, check again in {wait}."
        yield Fault("no_worker", message, fix)


def _sender_errors(statuses: Sequence[AppStatus]) -> Iterator[Fault]:
    """Yield a fault for each of the commonest errors that kept a worker from making an attempt."""
    by_error = defaultdict(list)
    for status in statuses:
        if status.sender_error:
            by_error[status.sender_error.rstrip(".")].append(status.app_id)
    commonest = sorted(by_error.items(), key=lambda item: -len(item[1]))[:_MOST_ERRORS_NAMED]
    for error, app_ids in commonest:
        message = f"The events of {name_list(app_ids)} wait: {error}."
        yield Fault("sender_error", message, "Fix that error, and delivery resumes by itself.")


def _delay(settings: Settings, statuses: Sequence[AppStatus]) -> Iterator[Fault]:
    """Yield a fault if attempts are overdue, although no worker has reported an error."""
    limit = longest_normal_delay(settings)
    delays = [
        status.sender_delay
        for status in statuses
        if status.sender_delay > limit and not status.sender_error
    ]
    if delays:
        yield Fault(
            "delay",
            f"Attempts are overdue for {plural(len(delays), 'endpoint')}, by up to "
            f"{format_duration(max(delays))}. Either no worker takes flushes, or the workers "
            "cannot keep up.",
            "Run `celery webhooks doctor` to see which queues have a worker, or add workers.",
        )


def _silence(runtime: Runtime, statuses: Sequence[AppStatus]) -> Iterator[Fault]:
    """Yield a fault if nearly all hosts that were tried recently gave no HTTP answer.

    That suggests a problem with the workers' network, provided that the silent hosts belong to at
    least ten tenants.

    In a quiet hour, however, the only attempts may be retries to servers that have been down for
    days. To avoid a false alarm, the check also counts hosts that answered earlier. It takes the
    ten tenants with silent hosts whose failures began most recently. Every host that has answered
    since the earliest of those ten began to fail is included among the hosts that were tried.
    """
    now = runtime.schedule.now()
    recently = now - _SILENCE_SECONDS
    silent = [
        (status, *status.silence)
        for status in statuses
        if status.silence and status.silence[1] >= recently
    ]
    silent_since = dict[str, float]()
    for status, _, tried_at in silent:
        since = status.failing_since.timestamp() if status.failing_since else tried_at
        silent_since[status.owner] = max(since, silent_since.get(status.owner, since))
    if len(silent_since) < _SILENT_TENANTS:
        return
    began = sorted(silent_since.values())[-_SILENT_TENANTS]
    answered_at = runtime.inspection.answers_since(min(began, recently))
    still_silent = [(status, host) for status, host, at in silent if at > answered_at.get(host, 0)]
    hosts, owners = {host for _, host in still_silent}, {status.owner for status, _ in still_silent}
    tried = len(hosts | answered_at.keys())
    if len(owners) >= _SILENT_TENANTS and len(hosts) > _SILENT_SHARE * tried:
        yield Fault(
            "no_answers",
            f"In the last five minutes, {len(hosts):,} of {plural(tried, 'host')} gave no HTTP "
            f"answer. They belong to {plural(len(owners), 'tenant')}.",
            "Check the workers' DNS, firewall, proxy and trusted certificates.",
        )
