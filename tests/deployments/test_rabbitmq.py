import pytest

from celery_webhook_batch import buffer_event, buffer_events
from harness.site import QUICK
from harness.topologies import rabbitmq

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


@pytest.fixture(scope="module")
def broker_url(tmp_path_factory):
    with rabbitmq(tmp_path_factory.mktemp("rabbitmq")) as url:
        yield url


@pytest.mark.parametrize(
    ("kind", "exchange"), [("classic", "direct"), ("quorum", "topic"), ("quorum", "direct")]
)
def test_delivery_retries_and_recovery(site, broker_url, caplog, kind, exchange):
    site.conf.update(
        broker_url=broker_url,
        broker_transport_options={"confirm_publish": True},
        task_default_queue=f"{kind}-{exchange}",
        task_default_queue_type=kind,
        task_default_exchange_type=exchange,
    )
    site.configure(**{**QUICK, "lock_timeout": 600}, redis_url=site.redis.url).app()
    site.worker()
    site.receiver.fail(times=2)
    buffer_events("acme", range(120))
    assert site.receiver.wait_for(120, timeout=90) == list(range(120))
    assert "Could not publish" not in caplog.text

    site.buffer.append_and_check_schedule("globex", "unannounced")
    site.buffer.clear_flush_lock("globex")
    site.beat()
    assert site.receiver.wait_for(1, "/globex") == ["unannounced"]
    buffer_event("acme", 120)
    assert site.receiver.wait_for(121, "/acme") == list(range(121))
