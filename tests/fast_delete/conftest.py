import pytest


@pytest.fixture
def make_app(site):
    def make(**conf):
        site.conf = {"broker_url": site.redis.url, **conf}
        return site.app(control="celery_webhook_batch:Control")

    return make


@pytest.fixture
def app(make_app):
    return make_app()
