"""The servers, projects and processes of the fault run."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

from sqlalchemy import create_engine

from celery_webhook_batch import operations
from celery_webhook_batch.destinations import services
from celery_webhook_batch.testing import Receiver
from tests.support.fake_aws import FakeAws

from .. import aws
from ..databases import as_url, mariadb, postgres
from ..processes import ROOT, Process
from ..redis_server import RedisServer
from ..relay import Relay
from ..site import DJANGO_PROJECT, Site
from . import customers, journal, tenants, traffic
from .audit import Evidence, overlaps
from .faults import SETTINGS, Faults, Targets, Times
from .tenants import ENDPOINTS, path_of
from .traffic import APPS, PRODUCERS, STREAMS, TUNED

#: Each server hands every commit to the kernel, so that the commit survives a kill of the server.
DATABASES = {
    "postgres": partial(postgres, "-c", "fsync=off"),
    "mariadb": partial(
        mariadb,
        *("--innodb-flush-log-at-trx-commit=2", "--innodb-flush-method=nosync"),
        *("--innodb-buffer-pool-size=1G", "--innodb-print-all-deadlocks"),
    ),
}
#: For each file, a right text and what spoils it.
_BUGS = {
    # A takeover loses an event, and gives the rest a new id.
    "buffer/lua/claim.lua": (
        "if is_requested_for(wave, batches[1]) then",
        "put_back(wave, function() return true end) redis.call('LPOP', events_key) {}",
    ),
    # A poller is not given the last of the events that its cursor names.
    "hub/events/polling.py": ("return Polled(list(given.values())", "{}[:-1]"),
    # An erasure misses an event.
    "hub/erasure/event_erasure.py": ("lock_events(page", "{}[1:]"),
    # Usage leaves a byte out.
    "hub/store/delivery_results.py": ("(tenant, day, 1, size", "{} - 1"),
    # The audit log leaves out that an endpoint was disabled or enabled.
    "hub/tenants/audit.py": ("if before != after and is_set", "{} and name != 'enabled'"),
}


def plant_bugs(folder: Path) -> str:
    """Make a copy of the package that has the bugs, and return the folder to import it from."""
    copy = shutil.copytree(ROOT / "celery_webhook_batch", folder / "planted/celery_webhook_batch")
    for name, (right, wrong) in _BUGS.items():
        text = (copy / name).read_text()
        assert right in text
        (copy / name).write_text(text.replace(right, wrong.format(right)))
    return str(copy.parent)


class Deployment(ExitStack):
    """A Django project and a SQLAlchemy project that share one Redis and one set of tables."""

    def start_servers(self, database_name: str) -> None:
        enter = self.enter_context
        self.folder = Path(enter(tempfile.TemporaryDirectory(prefix="webhook-chaos-")))
        # Every write reaches the kernel before its reply, so it survives a kill of the process.
        self.redis = enter(RedisServer(self.folder, "--appendonly", "yes", "--appendfsync", "no"))
        self.database = enter(DATABASES[database_name]())
        self.redis_relay = enter(Relay(self.redis.port))
        self.database_relay = enter(Relay(self.database["PORT"]))
        self.receiver, self.aws = enter(Receiver()), enter(FakeAws())
        enter(patch.dict(os.environ))
        aws.isolate()
        os.environ.update(AWS_ENDPOINT_URL=self.aws.url, PYTHONFAULTHANDLER="1")
        services.forget_configuration()  # This process may know the address of an earlier mock.
        self.url = as_url(self.database)
        self.engine = create_engine(self.url, pool_pre_ping=True, isolation_level="AUTOCOMMIT")

    def set_up(self) -> None:
        """Create the tables and the stored endpoints, and give this process a Celery app."""
        self.sites = []
        for name in ("django", "flask"):
            (self.folder / name).mkdir()
            site = self.enter_context(Site(self.folder / name, self.redis, self.receiver))
            site.configure(
                **SETTINGS,
                endpoints={
                    app: self.receiver.endpoint(f"/{app}", **TUNED.get(app, {})) for app in APPS
                },
                formats={"stamped": f"{tenants.__name__}.STAMPED"},
                event_types=tenants.EVENT_TYPES,
                destinations=["sqs"],
            )
            self.sites.append(site)
        django, flask = self.sites
        django.project, apps = DJANGO_PROJECT, ["celery_webhook_batch.contrib.django"]
        django.use_django(DATABASES={"default": self.database}, INSTALLED_APPS=apps)
        flask.configure(database=self.url).app()
        self.hub = flask.runtime.hub
        self.endpoints = tenants.add_endpoints(self.receiver)
        self.app_ids = {path: endpoint.app_id for path, endpoint in self.endpoints.items()}
        rows = ", ".join(f"('{stream}', {n}, 0)" for stream in STREAMS for n in range(PRODUCERS))
        for statement in (*traffic.TABLES, f"INSERT INTO progress VALUES {rows}"):
            self.execute(statement)
        self.clock, self.erasures, self.calls = (
            self.folder / name for name in ("clock", "erasures", "calls")
        )
        for file in (self.clock, self.erasures, self.calls):
            file.touch()

    def start_processes(self, seed: int, each: int, seconds: float, planted: bool) -> Targets:
        python_path = [plant_bugs(self.folder)] if planted else []
        for site in self.sites:
            site.configure(redis_url=self.redis_relay.url).python_path[:0] = python_path
        self._connect_to(self.database | {"PORT": self.database_relay.port})
        receiver = self.receiver.url, self.receiver.secret
        polled = self.endpoints["/polled"].secret, f"{receiver[0]}/polled", receiver[1]
        workers = [
            site.worker("--pool", ["threads", "prefork"][(seed + number) % 2])
            for number, site in enumerate(self.sites)
        ]
        beat_and_pollers = [
            self.sites[0].beat(),
            *self._in_each_site(tenants, lambda n: f"poll{(('django', 'flask')[n], *polled)}"),
        ]
        self._connect_to(self.database)
        os.utime(self.clock)
        clock, erasures, calls = str(self.clock), str(self.erasures), str(self.calls)
        return Targets(
            *(self.sites[1], self.database, self.engine, self.redis_relay, self.database_relay),
            *(self.aws, workers, beat_and_pollers),
            customers=self._in_each_site(
                customers,
                lambda n: f"Customer{n, seed, self.url, self.app_ids, receiver}.run{calls, clock}",
            ),
            producers=self._in_each_site(
                traffic,
                lambda n: f"Producer{n, each, seed, self.url, erasures}.run{seconds, clock}",
            ),
        )

    def _connect_to(self, database: dict) -> None:
        """Have the processes that start from now on use this entry for their database."""
        self.sites[0].django_settings["DATABASES"] = {"default": database}
        self.sites[1].configure(database=as_url(database))

    def _in_each_site(self, module: ModuleType, code_for: Callable[[int], str]) -> list[Process]:
        return [
            site.python(f"from {module.__name__} import *; {code_for(number)}")
            for number, site in enumerate(self.sites)
        ]

    def execute(self, statement: str) -> None:
        with self.engine.connect() as connection:
            connection.exec_driver_sql(statement.replace("@", "webhook_batch_"))

    def select(self, query: str) -> list:
        with self.engine.connect() as connection:
            return connection.exec_driver_sql(query.replace("@", "webhook_batch_")).all()

    def purge_undone_endpoints(self, times: Times) -> None:
        """Purge the endpoints that a restore took out of the database, as the runbook says."""
        in_redis = {status.app_id for status in operations.statuses(redis_only=True)}
        for call in journal.read(self.calls).values():
            was_undone = overlaps(times.undone, call.started, call.ended)
            if (
                was_undone
                and call.app_id in in_redis
                and not self.hub.store.endpoints([call.app_id])
            ):
                print(f"Purging {call.app_id}, which a restore took away.")
                operations.purge(call.app_id)

    def work_left(self) -> list[str]:
        """Name the kinds of work that the workers have yet to finish."""
        # A tenant's erasure would wait ten minutes for late writers, of which there are none now.
        self.execute("UPDATE @recovery SET until = '2000-01-01' WHERE kind = 'await_late'")
        tables = [
            "delivery WHERE state IN ('waiting', 'not_sent')",
            "outboxentry",
            "pendingerasure",
        ]
        left = [table for table in tables if self.select(f"SELECT 1 FROM @{table} LIMIT 1")]
        left += [f"job {job.kind}" for job in self.hub.store.unfinished_jobs()]
        return left + [one.app_id for one in operations.statuses(redis_only=True) if one.events]

    def evidence(self, faults: Faults, each: int) -> Evidence:
        [(leaving,)] = self.select("SELECT app_id FROM @webhookendpoint WHERE tenant = 'leaving'")
        requests = [request for request in self.receiver.requests if path_of(request) in ENDPOINTS]
        erasures = map(str.split, self.erasures.read_text().splitlines())
        return Evidence(
            self.select,
            sorted(requests, key=lambda request: request.arrived),
            self.app_ids | {"/leaving": leaving},
            faults.times,
            [(float(at), mail) for at, mail in erasures],
            journal.read(self.calls),
            each,
        )
