"""Workers whose database connections stop answering, as after a failover."""

import pytest

from celery_webhook_batch.contrib.sqlalchemy import TenantWebhooks
from celery_webhook_batch.hub.events import publishing
from harness.databases import as_url, postgres
from harness.processes import QUICK_WORKER, celery, wait_until
from harness.relay import Relay
from harness.site import DJANGO_PROJECT

pytestmark = pytest.mark.slow

ENGINE = """
from sqlalchemy import create_engine
engine = create_engine({!r}, pool_pre_ping=True)
"""


@pytest.mark.parametrize("framework", ["django", "sqlalchemy"])
def test_delivery_goes_on_with_the_default_settings(site, framework):
    def publish_until(condition, timeout):
        """Steadily, so that the worker's connections are never closed for being idle."""

        def publish_one():
            numbers.append(len(numbers))
            pairs = [("a", numbers[-1])]
            publishing.write(hub, publishing.compose(hub.settings, pairs, "t", None, None))
            return condition()

        wait_until(publish_one, timeout)

    with postgres() as database, Relay(database["PORT"]) as relay:
        relayed, numbers = database | {"PORT": relay.port}, []
        site.use_django(
            DATABASES={"default": relayed}, INSTALLED_APPS=["celery_webhook_batch.contrib.django"]
        )
        if framework == "django":
            worker = site.process(celery(DJANGO_PROJECT, "worker", "-c", 1, *QUICK_WORKER))
        else:
            (site.folder / "own_engine.py").write_text(ENGINE.format(as_url(relayed)))
            site.python_path.append(str(site.folder))
            worker = site.configure(database="own_engine.engine").worker("-c", 1)
        site.configure(database=as_url(database)).app()
        hub = site.runtime.hub
        TenantWebhooks("t", staff=True).create(**site.receiver.endpoint())
        publish_until(lambda: len(site.receiver.requests) > 4, timeout=60)
        relay.freeze()
        after_the_freeze = len(numbers) + 100  # More than the worker can have read by now.
        publish_until(lambda: site.receiver.events()[-1]["data"] > after_the_freeze, timeout=30)
        worker.wait_for_output("did not answer")
        site.receiver.wait_for(len(numbers))
        wait_until(lambda: not hub.store.app_ids("waiting"))
        worker.stop()
    assert [event["data"] for event in site.receiver.events()] == numbers
