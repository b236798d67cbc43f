import ssl

import pytest
import trustme
from hypothesis import HealthCheck, settings
from kombu import pools
from pytest_celery import (
    CeleryBackendCluster,
    CeleryBrokerCluster,
    CeleryTestWorker,
    CeleryWorkerCluster,
    RedisTestBackend,
    RedisTestBroker,
)

from celery_webhook_batch.runtime.celery_apps import all_celery_apps
from celery_webhook_batch.testing import Receiver
from harness.aws import isolate
from harness.redis_server import RedisServer
from harness.relay import Relay
from harness.site import QUICK, Site
from tests.support.buffers import OpenBuffer
from tests.support.fake_aws import FakeAws, use_aws_at
from tests.support.local_nodes import LocalContainer

isolate()
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"A skip is a failure here: {report.longrepr}"
    elif report.failed and (folder := getattr(item, "funcargs", {}).get("tmp_path")):
        # A test that waited in vain rarely says why, but the output of its processes often does.
        for log in sorted([*folder.glob("process-*.log"), *folder.glob("redis-*/log")]):
            output = log.read_text(errors="replace")[-3000:]
            report.sections.append((f"The end of {log.relative_to(folder)}", output))
    return report


@pytest.fixture(autouse=True)
def _no_celery_app_outlives_its_test():
    """Until it was collected, a later test's threads could not tell which app to use."""
    before = all_celery_apps()
    yield
    for app in set(all_celery_apps()).difference(before):
        app.close()


@pytest.fixture(autouse=True)
def _no_broker_connection_outlives_its_test():
    """kombu keeps a pool for each broker URL for good, and each test has a URL of its own."""
    yield
    pools.producers.clear()
    pools.connections.clear()


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture
def relay(redis):
    with Relay(redis.port) as relay:
        yield relay


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def site(tmp_path, redis, receiver):
    with Site(tmp_path, redis, receiver) as site:
        yield site


@pytest.fixture
def aws(site, monkeypatch):
    """A small imitation of AWS, which the site uses for every kind of destination."""
    with FakeAws() as server:
        use_aws_at(server.url, monkeypatch, site)
        yield server


@pytest.fixture
def make_buffer(redis):
    return lambda url=redis.url, **settings: OpenBuffer(url, **settings)


@pytest.fixture
def listen():
    """Collects what a signal sends."""
    connected = []

    def connect(signal):
        heard = []
        connected.append((signal, lambda **kwargs: heard.append(kwargs)))
        signal.connect(connected[-1][1])
        return heard

    yield connect
    for signal, receiver in connected:
        signal.disconnect(receiver)


@pytest.fixture
def authority(tmp_path):
    """A private certificate authority. `path` is its bundle; `context(name)` serves as `name`."""
    ca = trustme.CA()
    ca.path = str(tmp_path / "ca.pem")
    ca.cert_pem.write_to_path(ca.path)

    def context(name="127.0.0.1"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        ca.issue_cert(name).configure_cert(context)
        return context

    ca.context = context
    return ca


# pytest-celery's `celery_setup`, on local processes.


@pytest.fixture
def webhook_settings():
    return QUICK


@pytest.fixture
def worker_options():
    """One list of command line options for each worker."""
    return [[]]


@pytest.fixture
def celery_broker_cluster(redis):
    return CeleryBrokerCluster(RedisTestBroker(LocalContainer(redis, "broker", redis.url)))


@pytest.fixture
def celery_backend_cluster(redis):
    return CeleryBackendCluster(RedisTestBackend(LocalContainer(redis, "backend", redis.url)))


@pytest.fixture
def celery_setup_app(site, celery_setup_config, webhook_settings):
    site.conf.update(celery_setup_config)
    return site.configure(**webhook_settings).app()


@pytest.fixture
def celery_worker_cluster(site, celery_setup_app, worker_options):
    workers = [site.worker(*options, wait=False) for options in worker_options]
    for worker in workers:
        worker.wait_for_output("ready.")
    return CeleryWorkerCluster(
        *(
            CeleryTestWorker(LocalContainer(worker, f"worker{n}"), celery_setup_app)
            for n, worker in enumerate(workers)
        )
    )
