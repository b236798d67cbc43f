"""Checks that a deployment can keep the package's promises."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import redis
from celery import Celery

from ..base.text import some_of
from ..buffer.inspection import AppStatus
from ..config.loading import unknown_names
from ..connection import IS_A_CLUSTER
from ..delivery.routes import NO_ENDPOINT
from ..errors import DatabaseUnavailable, WebhookBatchError
from ..runtime import conf
from ..runtime.core import Runtime, runtime_for
from ..runtime.messages import FLUSH_TASK, RECOVER_TASK
from ..runtime.watchdog import is_overdue
from . import statuses

OLDEST_REDIS = (6, 2)
#: As `status.lua` begins an error of ours.
_NOT_THEIRS = "not sent, through no fault of the endpoint: "


@dataclass(frozen=True)
class Finding:
    #: A problem stops or endangers delivery now.
    level: Literal["ok", "warning", "problem"]
    check: str
    message: str
    fix: str = ""


def diagnose(celery_app: Celery, timeout: float = 2) -> Iterator[Finding]:
    """`timeout` is how long to wait for workers to answer."""
    try:
        runtime = runtime_for(celery_app)
        link = runtime.store.link
    except WebhookBatchError as error:
        yield Finding("problem", "settings", str(error), "Correct that setting.")
        return
    unknown = unknown_names(conf.read(celery_app))
    for name, nearest in unknown.items():
        yield Finding(
            "warning", "settings", f"{name} is not a setting.", f"Did you mean {nearest}?"
        )
    weak = [
        warning
        for endpoint in runtime.routes.fixed_endpoints()
        for warning in endpoint.warnings(runtime.settings.format_named(endpoint.format))
    ]
    for warning in weak:
        yield Finding("warning", "settings", warning, "Rotate to one from `webhooks secret`.")
    flaws = [
        f"The client certificate for {endpoint.location.origin} cannot work: {flaw}."
        for endpoint in runtime.routes.fixed_endpoints()
        if endpoint.client_cert and (flaw := endpoint.client_cert.flaw())
    ]
    for text in flaws:
        yield Finding("problem", "settings", text, "Get a new one for client authentication.")
    if not (unknown or weak or flaws):
        yield Finding("ok", "settings", "Valid.")
    try:
        recovery = _recovery(runtime)
        for server in link.servers():
            yield from _redis(server, link.sharded)
            yield from _replicas(server, runtime.settings.replicas)
        yield from _apps(runtime)
    except (WebhookBatchError, redis.RedisError) as error:
        fix = "Start Redis, or correct broker_url or webhook_batch_redis_url."
        yield Finding("problem", "redis", str(error), fix)
        recovery_runs = False
    else:
        yield recovery
        recovery_runs = recovery.level != "problem"
    yield from _workers(runtime, timeout, recovery_runs)


def _redis(server: redis.Redis, sharded: bool) -> Iterator[Finding]:
    try:
        info: Any = server.info()
    except redis.ResponseError:
        yield Finding(
            "warning",
            "redis",
            "Reachable, but INFO is forbidden, so persistence and memory are unknown, "
            "appends are not refused at 90% of maxmemory, and no replica is noticed.",
            "Grant +info to this Redis user.",
        )
        return
    version = str(info["redis_version"])
    if tuple(map(int, version.split(".")[:2])) < OLDEST_REDIS:
        yield Finding("problem", "redis", f"Version {version} is too old.", "Use 6.2 or later.")
    else:
        yield Finding("ok", "redis", f"Reachable, version {version}.")
    if info.get("cluster_enabled") and not sharded:
        message = "It is in cluster mode, and only the apps in this node's slots can be stored."
        yield Finding("warning", "redis", message, f"Since {IS_A_CLUSTER}.")
    yield _persistence(info, _is_managed(server))
    yield _eviction(str(info.get("maxmemory_policy", "unknown")))
    if "used_memory" in info:  # Serverless services do not tell.
        yield _memory(info["used_memory"], info.get("maxmemory", 0))


def _replicas(server: redis.Redis, wanted: int | str) -> Iterator[Finding]:
    try:
        info: Any = server.info("replication")
    except redis.ResponseError:
        info = {}
    online = sum(isinstance(one, dict) and one.get("state") == "online" for one in info.values())
    needed = wanted if isinstance(wanted, int) else min(online, 1)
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
            f"Writes wait for none, {at_risk}.",
            "Unset webhook_batch_replicas.",
        )
    elif info and online < needed:
        message = f"Writes wait for {needed}, and only {online} are online."
        yield Finding("problem", "replicas", message, "Mend one, or lower webhook_batch_replicas.")
    else:
        yield Finding("ok", "replicas", f"Writes wait for {needed}.")


def _is_managed(server: redis.Redis) -> bool:
    """Services such as ElastiCache remove CONFIG, and offer no append-only file."""
    try:
        server.config_get("appendonly")
    except redis.ResponseError as error:
        return "unknown command" in str(error).lower()
    return False


def _persistence(info: dict[str, Any], managed: bool) -> Finding:
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        fix = "Free its disk, and read Redis's log."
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


def _eviction(policy: str) -> Finding:
    fix = "Set maxmemory-policy noeviction, or give events a Redis of their own."
    if policy == "unknown":
        return Finding(
            "warning", "eviction", "Redis does not tell its policy.", "Ask its provider."
        )
    if policy == "noeviction":
        return Finding("ok", "eviction", "Off.")
    if policy.startswith("allkeys"):
        return Finding("problem", "eviction", f"With {policy}, a full Redis deletes events.", fix)
    return Finding("warning", "eviction", f"With {policy}, a full Redis may double an event.", fix)


def _memory(used: int, most: int) -> Finding:
    if not most:
        message = f"{used / 2**20:,.0f} MiB used, with no limit: backlogs could fill the machine."
        return Finding("warning", "memory", message, "Set maxmemory.")
    message = f"{used / most:.0%} of {most / 2**20:,.0f} MiB used."
    if used < most * 0.6:
        return Finding("ok", "memory", message)
    return Finding(
        "problem" if used > most * 0.9 else "warning",
        "memory",
        f"{message} Failing and paused apps' events are refused above 70%, and all above 90%.",
        "Raise maxmemory, or find the largest backlogs with `webhooks status`.",
    )


def _recovery(runtime: Runtime) -> Finding:
    heartbeat = runtime.schedule.heartbeat()
    age = heartbeat.age
    message = "It has not run." if age is None else f"It last ran {age:,.0f} s ago."
    if not is_overdue(heartbeat.for_beat, runtime.settings):
        return Finding("ok", "recovery", message)
    fix = "Start `celery beat`, and give it and a worker one recovery_interval."
    if is_overdue(age, runtime.settings):
        return Finding("problem", "recovery", message, fix)
    return Finding("warning", "recovery", f"{message} A worker is standing in for beat.", fix)


def _apps(runtime: Runtime) -> Iterator[Finding]:
    try:
        for message, fix in runtime.hub.problems() if runtime.hub else ():
            yield Finding("problem", "database", message, fix)
        found = statuses(app=runtime.celery_app)
        own = set(runtime.routes.with_endpoints([one.app_id for one in found]))
    except DatabaseUnavailable as error:
        yield Finding("problem", "database", str(error), "Start it, or run its migrations.")
        return
    yield from _our_failures(found)
    late = 2 * runtime.settings.recovery_interval
    troubles = [
        (
            "With events in Redis, but no endpoint here",
            "If they are another project's, give each project its own webhook_batch_prefix. "
            "Otherwise add the endpoint, or `purge` the app.",
            lambda one: one.bytes and one.app_id not in own,
        ),
        (
            "With events, but the resolver finds no endpoint",
            "If these are tenants, send their events with `publish` or `publish_on`.",
            lambda one: one.last_error == NO_ENDPOINT and one.app_id in own,
        ),
        (
            "Paused",
            "See why with `webhooks status`, then `resume`.",
            lambda one: one.paused_reason not in (None, "poll", "unverified"),
        ),
        (
            "Polling, and so never given the events of `buffer_event` that wait for them",
            "See them with `webhooks peek`, and use `publish` for these endpoints.",
            lambda one: one.paused_reason == "poll" and one.bytes,
        ),
        (
            "Blocked by an event that the endpoint refuses",
            "See it with `webhooks status`. `skip` it, or set set_aside_after.",
            lambda one: one.refused_event and not one.paused_reason,
        ),
        (
            "With dead letters",
            "See them with `webhooks peek`, then `replay`.",
            lambda one: one.dead_events > one.in_doubt,
        ),
        (
            "With events in doubt, whose transaction may have committed",
            "See them with `webhooks peek`. Then `replay --in-doubt`, or `purge --in-doubt`.",
            lambda one: one.in_doubt,
        ),
        (
            "With events that wait in the database's outbox",
            "The worker's log says why Redis does not take them.",
            lambda one: one.in_outbox and one.oldest_age > late,
        ),
    ]
    for label, fix, applies in troubles:
        if names := [one.app_id for one in filter(applies, found)]:
            yield Finding("warning", "apps", f"{label}: {some_of(names)}.", fix)


def _our_failures(found: list[AppStatus]) -> Iterator[Finding]:
    waiting, set_aside = defaultdict(list), defaultdict(list)
    for one in found:
        if (error := one.last_error or "").startswith(_NOT_THEIRS):
            waiting[error.removeprefix(_NOT_THEIRS).rstrip(".")].append(one.app_id)
        if one.render_error and one.dead_events:
            set_aside[one.render_error.rstrip(".")].append(one.app_id)
    for error, names in waiting.items():
        message = f"The events of {some_of(names)} wait: {error}."
        yield Finding("problem", "apps", message, "Mend that, and they go by themselves.")
    for error, names in set_aside.items():
        message = f"Events of {some_of(names)} were set aside: {error}."
        yield Finding("warning", "apps", message, "Mend the format, and then `replay`.")


def _workers(runtime: Runtime, timeout: float, recovery_runs: bool) -> Iterator[Finding]:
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
        yield Finding("problem", "workers", message, "Start it, or correct broker_url.")
        return
    if not can_ask:
        message = "Remote control is off, so workers cannot be asked."
        if recovery_runs:
            yield Finding("ok", "workers", f"{message} One has run recovery lately.")
        else:
            fix = f"Check that a worker takes from {', '.join(map(repr, sorted(needed)))}."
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
            message = f"{', '.join(unable)} takes from {queue!r} but lacks this package's tasks."
            fix = 'Install the package there, and add "celery_webhook_batch" to imports.'
            yield Finding("problem", "workers", message, fix)
        else:
            yield Finding("ok", "workers", f"{len(workers)} on the queue {queue!r}.")
