"""The checks of `celery webhooks doctor`: settings, Redis, the database, endpoints and workers."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Literal

import redis
from celery import Celery

from ..base.text import name_list, plural
from ..buffer.inspection import AppStatus
from ..config.loading import unknown_names
from ..connection import IS_A_CLUSTER
from ..delivery.routes import NO_ENDPOINT
from ..errors import BufferUnavailable, DatabaseUnavailable, WebhookBatchError
from ..runtime import conf
from ..runtime.core import Runtime, runtime_for
from ..runtime.messages import FLUSH_TASK, RECOVER_TASK
from ..runtime.watchdog import is_overdue
from .measuring import survey
from .verdicts import Fault, Verdict, has_stopped, of_outage

OLDEST_REDIS = (6, 2)
#: The name of the check under which a fault of the verdict is reported, by the fault's cause.
_CHECKS = {"redis": "redis", "database": "database", "copy": "database", "sender_error": "apps"}


@dataclass(frozen=True)
class Finding:
    """The result of one check, with advice in `fix` unless the level is "ok"."""

    #: A "problem" stops or endangers delivery now. A "warning" deserves a look.
    level: Literal["ok", "warning", "problem"]
    #: What was checked, such as "settings", "redis" or "workers".
    check: str
    message: str
    fix: str = ""


def diagnose(celery_app: Celery, timeout: float = 2) -> Iterator[Finding]:
    """Check the deployment, and yield a finding for each check.

    `timeout` is how many seconds to wait for workers to answer.
    """
    try:
        runtime = runtime_for(celery_app)
        link = runtime.scripts.link
    except WebhookBatchError as error:
        yield Finding("problem", "settings", str(error), "Correct that setting.")
        return
    yield from list(_check_settings(runtime)) or [Finding("ok", "settings", "Valid.")]
    verdict, metrics = survey(celery_app)
    recovery_runs, has_answered = False, {fault.cause for fault in verdict.faults} != {"redis"}
    try:
        if has_answered:
            recovery = _check_sweep(runtime)
            for server in link.servers():
                yield from _check_redis(server, link.sharded)
                yield from _check_replicas(server, runtime.settings.replicas)
            yield from _check_database(runtime, is_up=bool(metrics))
            yield from _check_endpoints(runtime, metrics.apps) if metrics else ()
            yield recovery
            recovery_runs = recovery.level != "problem"
    except DatabaseUnavailable as error:
        verdict = of_outage(error)
    except (WebhookBatchError, redis.RedisError) as error:
        verdict = of_outage(BufferUnavailable(str(error)))
    workers = list(_check_workers(runtime, timeout, recovery_runs))
    yield from _report_faults(verdict)
    yield from workers
    yield _report_verdict(verdict, workers)


def _check_settings(runtime: Runtime) -> Iterator[Finding]:
    """Report misspelt settings, and check the endpoints that are defined in the settings.

    Those endpoints are checked for weak secrets and for unusable client certificates.
    """
    for name, nearest in unknown_names(conf.read(runtime.celery_app)).items():
        fix = f"Did you mean {nearest}?"
        yield Finding("warning", "settings", f"{name} is not a setting.", fix)
    for endpoint in runtime.routes.fixed_endpoints():
        for warning in endpoint.warnings(runtime.settings.format_named(endpoint.format)):
            fix = "Rotate to a new secret from `webhooks secret`."
            yield Finding("warning", "settings", warning, fix)
        if endpoint.client_cert and (flaw := endpoint.client_cert.flaw()):
            message = f"The client certificate for {endpoint.location.origin} cannot work: {flaw}."
            fix = "Get a new certificate that is valid for client authentication."
            yield Finding("problem", "settings", message, fix)


def _report_faults(verdict: Verdict) -> Iterator[Finding]:
    """Yield a problem for each of the verdict's faults that no other check reports."""
    for fault in verdict.faults:
        if fault.cause != "no_worker":
            yield Finding("problem", _CHECKS.get(fault.cause, "delivery"), fault.message, fault.fix)


def _report_verdict(verdict: Verdict, workers: list[Finding]) -> Finding:
    """Return the finding that says whether the sending side is at fault.

    `workers` has the findings of `doctor`'s check of the workers, and a problem among them counts
    as a fault too. That check asks the workers directly, so it notices a missing worker about a
    minute earlier than `verdict` does.
    """
    missing = [
        Fault("no_worker", finding.message, finding.fix)
        for finding in workers
        if finding.level == "problem"
    ]
    verdict = Verdict([*verdict.faults, *missing])
    if verdict.faults:
        return Finding("problem", "verdict", verdict.headline, verdict.faults[0].fix)
    return Finding("ok", "verdict", verdict.headline)


def _check_redis(server: redis.Redis, sharded: bool) -> Iterator[Finding]:
    """Check one Redis server's version, persistence, eviction policy and memory.

    `sharded` says whether this package is configured to treat the server as part of a cluster.
    """
    try:
        info: Any = server.info()
    except redis.ResponseError:
        yield Finding(
            "warning",
            "redis",
            "Reachable, but INFO is forbidden. Persistence and memory cannot be checked, "
            "new events are not refused at 90% of maxmemory, and replicas are not detected.",
            "Grant +info to this Redis user.",
        )
        return
    version = str(info["redis_version"])
    if tuple(map(int, version.split(".")[:2])) < OLDEST_REDIS:
        yield Finding("problem", "redis", f"Version {version} is too old.", "Use 6.2 or later.")
    else:
        yield Finding("ok", "redis", f"Reachable, version {version}.")
    if info.get("cluster_enabled") and not sharded:
        message = "Redis is in cluster mode, so events for other nodes' keys cannot be stored."
        yield Finding("warning", "redis", message, f"Correct the URL: {IS_A_CLUSTER}.")
    yield _check_persistence(info, _is_managed(server))
    yield _check_eviction(str(info.get("maxmemory_policy", "unknown")))
    if "used_memory" in info:  # Serverless Redis services do not report their memory.
        yield _check_memory(info["used_memory"], info.get("maxmemory", 0))


def _check_replicas(server: redis.Redis, configured: int | str) -> Iterator[Finding]:
    """Check that writes can wait for as many Redis replicas as the setting `replicas` asks for."""
    try:
        info: Any = server.info("replication")
    except redis.ResponseError:
        info = {}
    online = sum(
        isinstance(replica, dict) and replica.get("state") == "online" for replica in info.values()
    )
    needed = configured if isinstance(configured, int) else min(online, 1)
    if not (needed or online):
        return
    at_risk = "so a failover can lose events"
    try:
        server.wait(0, 1)
    except redis.ResponseError:
        message = f"WAIT is forbidden or unknown here, {at_risk}."
        yield Finding("warning", "replicas", message, "Grant +wait to this Redis user, if you can.")
        return
    if not needed:
        yield Finding(
            "warning",
            "replicas",
            f"Writes wait for no replica, {at_risk}.",
            "Unset webhook_batch_replicas.",
        )
    elif info and online < needed:
        message = f"Writes wait for {plural(needed, 'replica')}, but Redis has {online} online."
        yield Finding(
            "problem",
            "replicas",
            message,
            "Bring a replica back online, or lower webhook_batch_replicas.",
        )
    else:
        yield Finding("ok", "replicas", f"Writes wait for {plural(needed, 'replica')}.")


def _is_managed(server: redis.Redis) -> bool:
    """Return whether the server seems to be a managed Redis, since it has no CONFIG command.

    Services such as ElastiCache remove that command, and offer no append-only file.
    """
    try:
        server.config_get("appendonly")
    except redis.ResponseError as error:
        return "unknown command" in str(error).lower()
    return False


def _check_persistence(info: dict[str, Any], managed: bool) -> Finding:
    """Check, from the reply to INFO, whether Redis's data would survive a crash."""
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        fix = "Free space on Redis's disk, and read Redis's log."
        return Finding("problem", "persistence", "Redis cannot write its data to disk.", fix)
    if info.get("aof_enabled"):
        return Finding("ok", "persistence", "The append-only file is on.")
    if managed and info.get("connected_slaves"):
        return Finding("ok", "persistence", "A managed Redis with a replica to fail over to.")
    if managed:
        message = "This managed Redis shows no replica and no append-only file to survive a crash."
        fix = "In your provider's settings, add a replica with automatic failover, or persistence."
        return Finding("warning", "persistence", message, fix)
    message = "The append-only file is off: a crash of Redis loses events since its last snapshot."
    return Finding("warning", "persistence", message, "Set appendonly yes.")


def _check_eviction(policy: str) -> Finding:
    """Check whether Redis's `maxmemory-policy` could delete this package's keys."""
    fix = "Set maxmemory-policy noeviction, or give events a Redis of their own."
    if policy == "unknown":
        return Finding(
            "warning",
            "eviction",
            "Redis does not report its maxmemory-policy.",
            "Ask your Redis provider whether it is noeviction.",
        )
    if policy == "noeviction":
        return Finding("ok", "eviction", "Off.")
    if policy.startswith("allkeys"):
        return Finding("problem", "eviction", f"With {policy}, a full Redis deletes events.", fix)
    return Finding(
        "warning",
        "eviction",
        f"With {policy}, a full Redis deletes idempotency keys, so an event may be sent twice.",
        fix,
    )


def _check_memory(used: int, maxmemory: int) -> Finding:
    """Check Redis's used memory against `maxmemory`, which is 0 if there is no limit."""
    if not maxmemory:
        message = f"{used / 2**20:,.0f} MiB used, with no limit: backlogs could fill the machine."
        return Finding("warning", "memory", message, "Set maxmemory.")
    message = f"{used / maxmemory:.0%} of {maxmemory / 2**20:,.0f} MiB used."
    if used < maxmemory * 0.6:
        return Finding("ok", "memory", message)
    return Finding(
        "problem" if used > maxmemory * 0.9 else "warning",
        "memory",
        f"{message} Above 70%, new events for failing or paused endpoints are refused. "
        "Above 90%, all new events are.",
        "Raise maxmemory, or find the largest backlogs with `webhooks status`.",
    )


def _check_sweep(runtime: Runtime) -> Finding:
    """Check that beat runs the periodic `recover` task, which restarts stalled deliveries."""
    heartbeat = runtime.schedule.heartbeat()
    age = heartbeat.age
    message = (
        "The periodic `recover` task has not run."
        if age is None
        else f"The periodic `recover` task last ran {age:,.0f} s ago."
    )
    if not is_overdue(heartbeat.for_beat, runtime.settings):
        return Finding("ok", "recovery", message)
    fix = "Start `celery beat` and a worker, and check again after recovery_interval seconds."
    if has_stopped(age, runtime.settings):
        return Finding("problem", "recovery", message, fix)
    return Finding("warning", "recovery", f"{message} A worker is standing in for beat.", fix)


def _check_database(runtime: Runtime, *, is_up: bool) -> Iterator[Finding]:
    """Check the tables, and the stored endpoints' ids and formats.

    The check runs even if `is_up` is false, because a missing table may be the reason why the
    database has just failed.
    """
    with nullcontext() if is_up else suppress(DatabaseUnavailable):
        for message, fix in runtime.hub.problems() if runtime.hub else ():
            yield Finding("problem", "database", message, fix)


def _check_endpoints(runtime: Runtime, all_statuses: list[AppStatus]) -> Iterator[Finding]:
    """Report the endpoints that need an operator's attention."""
    with_endpoint = set(runtime.routes.known_app_ids([status.app_id for status in all_statuses]))
    yield from _check_set_aside(all_statuses)
    suspended = {
        str(status.tenant) for status in all_statuses if status.paused_reason == "suspended"
    }
    if suspended:  # Staff have chosen this, so it needs no fix.
        names = sorted(suspended)
        yield Finding("ok", "apps", f"Suspended tenants, whose events wait: {name_list(names)}.")
    late = 2 * runtime.settings.recovery_interval
    troubles = [
        (
            "App ids with events in Redis, but no endpoint in this project",
            "If they are another project's, give each project its own webhook_batch_prefix. "
            "Otherwise add the endpoint, or erase its events with `webhooks purge`.",
            lambda status: status.bytes and status.app_id not in with_endpoint,
        ),
        (
            "App ids with events, for which the resolver function finds no endpoint",
            "If these are tenants, send their events with `publish` or `publish_on`.",
            lambda status: status.last_error == NO_ENDPOINT and status.app_id in with_endpoint,
        ),
        (
            "Paused endpoints",
            "See why with `webhooks status`, fix the cause, and run `webhooks resume`.",
            lambda status: status.paused_reason not in (None, "poll", "suspended", "unverified"),
        ),
        (
            "Polling endpoints with events from `buffer_event`, which polling never returns",
            "See the events with `webhooks peek`, and use `publish` for these endpoints.",
            lambda status: status.paused_reason == "poll" and status.bytes,
        ),
        (
            "Blocked by an event that the endpoint refuses",
            "See the event with `webhooks status`. Run `webhooks skip`, or set set_aside_after.",
            lambda status: status.refused_event and not status.paused_reason,
        ),
        (
            "Endpoints with dead letters",
            "See the events with `webhooks peek`, and send them again with `webhooks replay`.",
            lambda status: status.dead_events > status.in_doubt,
        ),
        (
            "Endpoints with events in doubt, whose transaction may or may not have committed",
            "See the events with `webhooks peek`. If your database shows that they committed, run "
            "`webhooks replay --in-doubt`; if not, `webhooks purge --in-doubt`.",
            lambda status: status.in_doubt,
        ),
        (
            "Endpoints with events that are stuck in the database's outbox",
            "Read the worker's log, which says why Redis does not accept the events.",
            lambda status: status.in_outbox and status.oldest_age > late,
        ),
    ]
    for label, fix, applies in troubles:
        if names := [status.app_id for status in filter(applies, all_statuses)]:
            yield Finding("warning", "apps", f"{label}: {name_list(names)}.", fix)


def _check_set_aside(all_statuses: list[AppStatus]) -> Iterator[Finding]:
    """Report the events that became dead letters because a format could not render them."""
    by_error = defaultdict(list)
    for status in all_statuses:
        if status.render_error and status.dead_events:
            by_error[status.render_error.rstrip(".")].append(status.app_id)
    for error, names in by_error.items():
        message = f"Events of {name_list(names)} were set aside: {error}."
        yield Finding("warning", "apps", message, "Fix the format, and run `webhooks replay`.")


def _check_workers(runtime: Runtime, timeout: float, recovery_runs: bool) -> Iterator[Finding]:
    """Check that each Celery queue that webhooks use has a worker with this package's tasks.

    If Celery's remote control is unavailable, workers cannot be inspected. The check then passes if
    `recovery_runs` is true, which means that a worker has lately run the periodic `recover` task.
    """
    celery_app, router = runtime.celery_app, runtime.celery_app.amqp.router
    needed = runtime.routes.named_queues()
    if not runtime.settings.queue:
        needed |= {router.route({}, task)["queue"].name for task in (FLUSH_TASK, RECOVER_TASK)}
    try:
        with runtime.publisher.connection() as connection:
            connection.ensure_connection(max_retries=0)
            has_broadcasts = connection.supports_exchange_type("fanout")
        can_ask = celery_app.conf.worker_enable_remote_control and has_broadcasts
        inspect = celery_app.control.inspect(timeout=timeout)
        consumed = (inspect.active_queues() if can_ask else None) or {}
        inspect.limit = len(consumed)
        registered = (inspect.registered() if consumed else None) or {}
    except Exception as error:
        message = f"Cannot reach the broker ({type(error).__name__}: {error})."
        yield Finding("problem", "workers", message, "Start the broker, or correct broker_url.")
        return
    if not can_ask:
        message = "Remote control is off, so workers cannot be asked."
        if recovery_runs:
            yield Finding(
                "ok", "workers", f"{message} A worker has run the periodic `recover` task lately."
            )
        else:
            fix = f"Check that a worker consumes from {', '.join(map(repr, sorted(needed)))}."
            yield Finding("warning", "workers", message, fix)
        return
    for queue in sorted(needed):
        workers = [
            name for name, queues in consumed.items() if queue in (q["name"] for q in queues)
        ]
        unable = [
            name for name in workers if FLUSH_TASK not in str(registered.get(name, FLUSH_TASK))
        ]
        if not workers:
            message = f"No worker answers for the queue {queue!r}."
            yield Finding("problem", "workers", message, f"Start `celery worker -Q {queue}`.")
        elif unable:
            message = f"{', '.join(unable)} consumes from {queue!r} but lacks this package's tasks."
            fix = 'Install the package there, and add "celery_webhook_batch" to imports.'
            yield Finding("problem", "workers", message, fix)
        else:
            yield Finding(
                "ok", "workers", f"{plural(len(workers), 'worker')} on the queue {queue!r}."
            )
